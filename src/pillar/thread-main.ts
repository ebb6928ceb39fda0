// The program of the thread that compiles large pillars. It answers requests in the order they come.
import { parentPort, workerData } from "node:worker_threads";
import { toFailure } from "../files/disk/failures.js";
import { RootDisk } from "../files/disk/root-disk.js";
import { PillarCompiler } from "./compiler.js";
import { settingsReceived } from "./settings.js";
import type { ThreadData, ThreadReply, ThreadRequest } from "./thread.js";

const { settings, cachedir } = workerData as ThreadData;
const disk = new RootDisk(cachedir);
const compiler = new PillarCompiler(settingsReceived(settings), disk);

function answer({ request, facts }: ThreadRequest): ThreadReply {
  disk.history.facts = facts;
  try {
    return compiler.compile(request);
  } catch (error) {
    return { kind: "failed", failure: toFailure(error) };
  }
}

parentPort?.on("message", (message: ThreadRequest) => parentPort?.postMessage(answer(message)));
