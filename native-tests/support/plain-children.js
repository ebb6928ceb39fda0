// tap loads this before each test file. tap adds its loaders to every Node process that a test starts, which would
// slow each of Brine's programs, and break those that run as another user. They must run as they do in production.
import { chmodSync } from "node:fs";
import processOnSpawn from "process-on-spawn";

processOnSpawn.removeAllListeners();
delete process.env.NODE_OPTIONS;
// From Node 22 on, tap would turn this into new NODE_OPTIONS.
delete process.env.TAP_TYPE_STRIP_ONLY;
// `fork` passes these on.
process.execArgv = [];

// Programs that run as another user write their coverage here too.
if (process.env.NODE_V8_COVERAGE) chmodSync(process.env.NODE_V8_COVERAGE, 0o1777);
