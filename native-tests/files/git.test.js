import t from "tap";
import { NEWEST, withoutSalt } from "../support/index.js";
import { checkGitReplies } from "./git-traps.js";

t.test("roots before gitfs", { skip: withoutSalt }, (t) => checkGitReplies(t, NEWEST, ["roots", "gitfs"]));
t.test("gitfs before roots", { skip: withoutSalt }, (t) => checkGitReplies(t, "3006", ["gitfs", "roots"]));
