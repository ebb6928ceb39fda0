import { type ChildProcess, type SpawnOptions, spawn, spawnSync } from "node:child_process";
import type { Socket } from "node:net";

const END_WITH_PARENT = ["--pdeathsig", "KILL"];
let setprivWorks: boolean | undefined;

/**
 * Like `spawn`, but the child ends when this process does: also after SIGKILL, and also while it is frozen.
 *
 * Drop privileges first: afterwards neither this process nor the kernel on its behalf could signal the child.
 * A command that is missing shows as an `error` event or as exit code 127.
 */
export function spawnChild(command: string, args: readonly string[], given: SpawnOptions = {}): ChildProcess {
  // In a session of its own, the child does not get the terminal's Ctrl-C and can serve while the parent drains.
  const options = { detached: true, ...given };
  setprivWorks ??= spawnSync("setpriv", [...END_WITH_PARENT, "true"], { stdio: "ignore" }).status === 0;
  if (setprivWorks) return spawn("setpriv", [...END_WITH_PARENT, "--", command, ...args], options);
  const child = spawn(command, args, options);
  if (child.pid !== undefined) guard(child);
  return child;
}

/** For hosts whose `setpriv` is missing or too old: a shell that kills the child if our end of its pipe closes. */
function guard(child: ChildProcess): void {
  const shell = spawn("/bin/sh", ["-c", 'read ended || kill -9 "$1"', "brine-guard", String(child.pid)], {
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
  });
  shell.on("error", (error) => child.emit("error", error));
  shell.unref();
  const pipe = shell.stdin as Socket | undefined;
  pipe?.unref().on("error", () => {}); // The shell is gone, so there is nothing left to call off.
  child.once("exit", () => pipe?.end("\n"));
}
