import t from "tap";
import { run } from "./index.js";

t.test("a program that a test starts has none of tap's loaders", async (t) => {
  const { code, stdout } = await run(process.execPath, ["-p", "process.env.NODE_OPTIONS"]);
  t.equal(code, 0);
  t.notMatch(stdout, /tapjs/);
});
