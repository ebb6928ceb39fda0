import t from "tap";
import { NEWEST, withoutSalt } from "../support/index.js";
import { swapStory } from "./swap-story.js";

t.test("Brine stands in for a stock master, and gives way again", { skip: withoutSalt }, (t) => swapStory(t, NEWEST));
