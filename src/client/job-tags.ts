/** A syndic puts its name before the tags that it relays. Before 3008, a master also names a job's minions under the bare jid. */
const JOB_TAG = /^(?:syndic\/([^/]+)\/(?:syndic\/[^/]+\/)*)?(?:salt\/job\/([^/]+)\/?(.*)|(\d{20}(?:_\d+)?))$/s;

export interface JobTag {
  jid: string;
  /** The rest of the tag, such as `new` or `ret/web1`. */
  kind: string;
  /** The syndic of this master that relayed the event, if one did. */
  syndic: string | undefined;
}

export function parseJobTag(tag: string): JobTag | undefined {
  const [, syndic, named, kind = "", bare] = JOB_TAG.exec(tag) ?? [];
  const jid = named ?? bare;
  return jid === undefined ? undefined : { jid, kind, syndic };
}
