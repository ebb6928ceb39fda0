import t from "tap";
import { without } from "../health/helpers.js";
import { RELEASES, withoutSalt } from "../support/index.js";
import { playFaults } from "./faults.js";
import { withoutNats } from "./helpers.js";

const skip = withoutSalt || withoutNats || without("haproxy");

t.test("a cluster behind HAProxy", { skip }, async (t) => {
  t.comment(JSON.stringify(await playFaults(t, { releases: RELEASES })));
});
