import t from "tap";
import { eventually, isAlive, Program, signal } from "../support/index.js";

const PARENT = `
  import { spawnChild } from "${new URL("../../dist/os/child-process.js", import.meta.url)}";
  const child = spawnChild(process.execPath, ["-e", "console.log('child', process.pid); setTimeout(() => {}, 120000)"], {
    stdio: "inherit",
  });
`;

for (const [name, env] of [
  ["with setpriv", {}],
  ["without setpriv", { PATH: "/nonexistent" }],
]) {
  t.test(`a frozen child ends when its parent is killed, ${name}`, async (t) => {
    const parent = new Program(process.execPath, ["--input-type=module", "-e", PARENT], { env });
    const pid = Number((await parent.waitForOutput(/child (\d+)/))[1]);
    t.teardown(() => isAlive(pid) && signal(pid, "SIGKILL"));
    signal(pid, "SIGSTOP");
    t.ok(isAlive(pid));
    parent.signal("SIGKILL");
    t.ok(await eventually(() => !isAlive(pid)));
  });
}
