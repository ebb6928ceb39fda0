// The program of a reader process. It reads roots on the mounts that it was given, and may hang there.
import { toFailure } from "../files/disk/failures.js";
import { RootHistory } from "../files/disk/history.js";
import { RootDisk } from "../files/disk/root-disk.js";
import { settingsReceived } from "../pillar/settings.js";
import { RootJobs, runJob } from "./jobs.js";
import type { FromReader, ReaderSetup, ToReader } from "./reader-protocol.js";

const BEAT_MS = 250;

let sentAt = 0;
let inHand = 0;

function send(message: FromReader): void {
  sentAt = performance.now();
  process.send?.(message);
}

function beat(): void {
  if (inHand > 0 && performance.now() - sentAt > BEAT_MS) send({});
}

/** A mount that is slow, and answers, must not be taken for one that hangs. */
class BeatingDisk extends RootDisk {
  override stat(path: string) {
    beat();
    return super.stat(path);
  }
}

function serve({ settings, allowed }: ReaderSetup): void {
  const history = new RootHistory((fact) => send({ fact }));
  const disk = new BeatingDisk(settings.cachedir, history, allowed);
  const jobs = new RootJobs({ ...settings, pillar: settingsReceived(settings.pillar) }, disk);
  const answer = async ({ id, job, facts }: ToReader) => {
    if (facts) history.facts = facts;
    inHand++;
    try {
      send({ id, result: await runJob(jobs, job) });
    } catch (error) {
      send({ id, failure: toFailure(error) });
    }
    inHand--;
  };
  // Each in a turn of its own, so that its answer leaves before the next job can hang.
  process.on("message", (message: ToReader) => setImmediate(answer, message));
  setInterval(beat, BEAT_MS).unref();
  send({});
}

// systemd sends these to the whole service, and the master still answers requests while it stops.
for (const signal of ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1"]) process.on(signal, () => {});
process.once("message", serve);
