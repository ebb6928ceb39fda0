import type { BusEvent } from "../events/frames.js";
import { type Dict, isDict } from "../python-compat/value.js";
import { unpack } from "../wire/codec.js";

/** A syndic puts its name before the tags that it relays. Before 3008, a master also names a job's minions under the bare jid. */
const JOB_TAG =
  /^(?:syndic\/([^/]+)\/(?:syndic\/[^/]+\/)*)?(?:salt\/(job|batch|state_result)\/([^/]+)\/?(.*)|(\d{20}(?:_\d+)?))$/s;

export interface JobTag {
  jid: string;
  /** The rest of the tag, such as `new` or `ret/web1`. Under `salt/batch` it is like `batch/halted`. */
  kind: string;
  /** The syndic of this master that relayed the event, if one did. */
  syndic: string | undefined;
}

export function parseJobTag(tag: string): JobTag | undefined {
  const [, syndic, family = "job", named, rest = "", bare] = JOB_TAG.exec(tag) ?? [];
  const jid = named ?? bare;
  return jid === undefined ? undefined : { jid, kind: family === "job" ? rest : `${family}/${rest}`, syndic };
}

export function dataOf(event: BusEvent): Dict {
  const data = unpack(event.data);
  return isDict(data) ? data : new Map();
}
