// The thread of writer.ts.
import { parentPort, workerData } from "node:worker_threads";
import { unlessThrown } from "../util/errors.js";
import { CacheFiles } from "./files.js";
import type { DataToWrite, WriterSetup, Written } from "./writer.js";

const { cachedir, layout } = workerData as WriterSetup;
const asBuffer = (bytes: Uint8Array) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);

// Keys matter only for ids with a colon, which do not come here.
const files = new CacheFiles(cachedir, layout, () => false);

function write({ id, grains, pillar }: DataToWrite): Written {
  const paths = files.writeData(id, asBuffer(grains), pillar && asBuffer(pillar));
  return { paths, grains: files.stamp("grains", id), pillar: pillar && files.stamp("pillar", id) };
}

parentPort?.on("message", (all: DataToWrite[]) => {
  parentPort?.postMessage(all.map((one) => unlessThrown(() => write(one))));
});
