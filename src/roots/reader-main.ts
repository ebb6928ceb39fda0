// The program of a reader process. It reads roots on the mounts that it was given, and may hang there.
import { toFailure } from "../files/disk/failures.js";
import { RootHistory } from "../files/disk/history.js";
import { RootDisk } from "../files/disk/root-disk.js";
import { settingsReceived } from "../pillar/settings.js";
import { RootJobs, runJob } from "./jobs.js";
import type { FromReader, ReaderSetup, ToReader } from "./reader.js";

const HEARTBEAT_MS = 250;

let sentAt = 0;
let running = 0;

function send(message: FromReader): void {
  sentAt = performance.now();
  process.send?.(message);
}

function heartbeat(): void {
  if (running > 0 && performance.now() - sentAt > HEARTBEAT_MS) send({});
}

/** A mount that is slow, and answers, must not be taken for one that hangs. */
class HeartbeatDisk extends RootDisk {
  override stat(path: string) {
    heartbeat();
    return super.stat(path);
  }
}

function serve({ settings, allowed }: ReaderSetup): void {
  const history = new RootHistory((fact) => send({ fact }));
  const disk = new HeartbeatDisk(settings.cachedir, history, allowed);
  const jobs = new RootJobs({ ...settings, pillar: settingsReceived(settings.pillar) }, disk);
  const answer = async ({ id, job, facts }: ToReader) => {
    if (facts) history.facts = facts;
    running++;
    try {
      send({ id, result: await runJob(jobs, job) });
    } catch (error) {
      send({ id, failure: toFailure(error) });
    }
    running--;
  };
  // Each in a turn of its own, so that its answer leaves before the next job can hang.
  process.on("message", (message: ToReader) => setImmediate(answer, message));
  setInterval(heartbeat, HEARTBEAT_MS).unref();
  send({});
}

// systemd sends these to the whole service, and the master still answers requests while it stops.
for (const signal of ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1"]) process.on(signal, () => {});
process.once("message", serve);
