// Sends a real minion's requests as a simulated one, and notes digests of the answers, to compare the masters by.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { pack } from "../../dist/wire/codec.js";

/** The part of an answer that both masters must agree on. The rest holds each master's own paths and times. */
const COMPARED = {
  _file_hash: (answer) => hashIn(answer),
  _file_hash_and_stat: ([answer]) => hashIn(answer),
  _file_find: (answer) => answer.get("rel"),
  _file_envs: (answer) => answer.toSorted(),
  _file_list: (answer) => answer,
  _dir_list: (answer) => answer,
  _file_list_emptydirs: (answer) => answer,
  _symlink_list: (answer) => [...answer].sort(),
  _serve_file: (answer) => Buffer.from(answer.get("data")),
  _master_tops: (answer) => answer,
};

const hashIn = (answer) => String(answer instanceof Map ? answer.get("hsum") : answer);
const digest = (value) => createHash("sha256").update(pack(value)).digest("base64");

/** No two runs of a state take the same time. */
function ownReturn(states) {
  return new Map([...states].map(([name, state]) => [name, new Map(state).set("duration", Math.random() * 100)]));
}

export async function replay(minion, loads, answers) {
  for (const [index, fields] of loads.entries()) {
    const load = Object.fromEntries(fields);
    if (load.cmd === "_pillar") {
      const pillar = await minion.pillar(load);
      assert.equal(pillar.get("_errors"), undefined, `the pillar of ${minion.id}: ${pillar.get("_errors")}`);
      for (const [key, value] of pillar) answers.set(`the pillar key ${key} of ${minion.id}`, digest(value));
      continue;
    }
    if (load.cmd === "_return") load.return = ownReturn(load.return);
    const answer = await minion.request(load);
    const what = `request ${index} of ${minion.id}: ${load.cmd} ${load.path ?? load.prefix ?? ""}`;
    if (Object.hasOwn(COMPARED, load.cmd)) answers.set(what, digest(COMPARED[load.cmd](answer)));
  }
}
