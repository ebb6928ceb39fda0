// node fuse.js BACKING POINT MODE_FILE: mounts a read-only view of a folder, which fails as the mode file says.
// Modes: "ok", "hang", "hang-read" (all else is answered) and "eio". Held calls are answered once the mode allows.
import { execFileSync } from "node:child_process";
import { lstatSync, openSync, read, readdirSync, readFileSync, writeSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

const [backing, point, modeFile] = process.argv.slice(2);
const [LOOKUP, GETATTR, OPEN, READ, RELEASE, INIT, OPENDIR, READDIR, RELEASEDIR] = [1, 3, 14, 15, 18, 26, 27, 28, 29];
/** FORGET, INTERRUPT and BATCH_FORGET. */
const UNANSWERED = [2, 36, 42];
const DIRECT_IO = 1;
const paths = [undefined, backing];

const words = (...values) => Buffer.from(Uint32Array.from(values).buffer);
const longs = (...values) => Buffer.from(BigUint64Array.from(values, BigInt).buffer);

function attributes(node) {
  const { size, mode, ctimeMs } = lstatSync(paths[node]);
  const [seconds, nanos] = [Math.floor(ctimeMs / 1000), (ctimeMs % 1000) * 1e6];
  return [longs(node, size, 0, seconds, seconds, seconds), words(nanos, nanos, nanos, mode, 1, 0, 0, 0, 4096, 0)];
}

const CALLS = {
  [INIT]: () => [words(7, 22, 0, 0, 0, 4096)],
  [LOOKUP](node, body) {
    const path = join(paths[node], body.toString().replace(/\0.*/s, ""));
    if (!paths.includes(path)) paths.push(path);
    return [longs(paths.indexOf(path), 0, 0, 0, 0), ...attributes(paths.indexOf(path))];
  },
  [GETATTR]: (node) => [longs(0, 0), ...attributes(node)],
  [OPEN]: () => [longs(0), words(DIRECT_IO, 0)],
  [OPENDIR]: () => [longs(0, 0)],
  [READ]: (node, body) => [readFileSync(paths[node]).subarray(body.readUInt32LE(8)).subarray(0, body.readUInt32LE(16))],
  [READDIR](node, body) {
    const index = body.readUInt32LE(8);
    const entry = readdirSync(paths[node], { withFileTypes: true })[index];
    if (!entry) return [];
    const name = Buffer.from(entry.name);
    return [longs(2, index + 1), words(name.length, entry.isDirectory() ? 4 : 8), name, Buffer.alloc(-name.length & 7)];
  },
  [RELEASE]: () => [],
  [RELEASEDIR]: () => [],
};

const device = openSync("/dev/fuse", "r+");
const options = "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other";
execFileSync("mount", ["-i", "-t", "fuse", "-o", options, "test", point], { stdio: ["ignore", 1, 2, device] });

/** Returns false if the call is held. */
function answer(request) {
  const [call, mode] = [request.readUInt32LE(4), readFileSync(modeFile, "utf8")];
  if (UNANSWERED.includes(call)) return true;
  if (mode === "hang" || (mode === "hang-read" && call === READ)) return false;
  let [errno, body] = [0, Buffer.alloc(0)];
  try {
    if (!CALLS[call] || mode === "eio") errno = constants.errno[CALLS[call] ? "EIO" : "ENOSYS"];
    else body = Buffer.concat(CALLS[call](request.readUInt32LE(16), request.subarray(40)));
  } catch (error) {
    errno = -error.errno;
  }
  try {
    writeSync(device, Buffer.concat([words(16 + body.length, -errno), request.subarray(8, 16), body]));
  } catch (error) {
    if (error.code !== "ENOENT") throw error; // Its caller has gone.
  }
  return true;
}

let held = [];
setInterval(() => {
  held = held.filter((request) => !answer(request));
}, 50);
const buffer = Buffer.alloc(256 * 1024);
for (;;) {
  const { bytesRead } = await promisify(read)(device, buffer, 0, buffer.length, null);
  const request = Buffer.from(buffer.subarray(0, bytesRead));
  if (!answer(request)) held.push(request);
  if (request.readUInt32LE(4) === INIT) console.log("mounted");
}
