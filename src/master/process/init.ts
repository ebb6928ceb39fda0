// In a container without an init, every orphan becomes a child of pid 1, and Salt's runners fork twice to be orphans.
// Node reaps only the children that it started. A shell reaps them all while it waits.

const INIT = `
"$@" &
master=$!
for signal in TERM INT HUP USR1; do trap "interrupted=1; kill -s $signal $master" $signal; done
until interrupted=; wait $master; status=$?; [ -z "$interrupted" ]; do :; done
exit $status`;

/** Node has had it since 22.15. */
const { execve } = process as { execve?: (file: string, args: string[], env: NodeJS.ProcessEnv) => never };

/** As pid 1, replaces this process with a shell that runs the same command, forwards signals and reaps orphans. */
export function runUnderInit(): void {
  if (process.pid !== 1) return;
  const command = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  execve?.("/bin/sh", ["sh", "-c", INIT, "brine-init", ...command], process.env);
  process.stderr.write(
    "brine-master: as pid 1 on this Node, runners leave zombies. Run it under an init, such as tini.\n",
  );
}
