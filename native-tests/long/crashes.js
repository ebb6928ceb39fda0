// Usage: node native-tests/long/crashes.js [seed] [kills]
import t from "tap";
import { killAgainAndAgain } from "../security/crash-loop.js";

const [seed = 1, kills = 100] = process.argv.slice(2).map(Number);
t.setTimeout(0);

t.test(`${kills} kills under load lose nothing`, { timeout: 0 }, (t) => killAgainAndAgain(t, { kills, seed }));
