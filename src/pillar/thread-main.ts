// The program of the thread that compiles large pillars. It answers requests in the order they come.
import { parentPort, workerData } from "node:worker_threads";
import { unpack } from "../wire/codec.js";
import type { Dict } from "../wire/value.js";
import { PillarCompiler } from "./compiler.js";
import type { ThreadSettings } from "./thread.js";
import type { PillarRequest } from "./types.js";

const settings = workerData as ThreadSettings;
const compiler = new PillarCompiler({ ...settings, nodegroups: unpack(Buffer.from(settings.nodegroups)) as Dict });

parentPort?.on("message", (request: PillarRequest) => parentPort?.postMessage(compiler.compile(request)));
