// The swap test with the older stock masters, whose minion cache and event bus differ from 3008's.
import t from "tap";
import { swapStory } from "../drop-in/swap-story.js";

for (const release of process.argv.length > 2 ? process.argv.slice(2) : ["3006", "3007"]) {
  t.test(`Brine stands in for a ${release} master, and gives way again`, (t) => swapStory(t, release));
}
