import { TAG_END } from "./frames.js";

/** Tags on which Salt's own programs act as orders from the master, so that not even a syndic may fire them. */
const MASTER_ONLY = [
  /^salt\/job.*\/(publish|new|return|undelivered|delivery)$/s,
  /^salt\/(key$|event\/exit$|(cloud|run|cluster|wheel|batch)\/)/,
  /^(key|rotate_\w+|cluster\/.*)$/s,
  /salt\/reactors\/manage/,
];

/** Tags that state a fact about the master, or about minions other than the sender. */
const NOT_FOR_MINIONS = /^(salt\/(auth|job|presence|stats|fileserver)(\/|$)|syndic\/|\d{20}(_\d+)?$)/;

/** Tags that name a minion, with the name up to the next slash. */
const NAMES_A_MINION = /^(?:salt\/(?:minion|beacon|syndic|state_result\/[^/]+)|(?:minion|resource)\/refresh)\/([^/]*)/;
const OWN_JOB_PROGRESS = /^salt\/job\/[^/]+\/(?:prog|start|sub)\/([^/]*)/;

/** Whether a minion may fire this tag. `speaksFor` says which ids are its own. */
export function minionMayFire(tag: string, speaksFor: (id: string) => boolean): boolean {
  if (!syndicMayFire(tag)) return false;
  const named = (OWN_JOB_PROGRESS.exec(tag) ?? NAMES_A_MINION.exec(tag))?.[1];
  return named === undefined ? !NOT_FOR_MINIONS.test(tag) : speaksFor(named);
}

/** Salt's client takes any event under a job's tag to come from the `id` inside. */
export function isJobProgress(tag: string): boolean {
  return OWN_JOB_PROGRESS.test(tag);
}

/** A syndic passes on the events of the master and the minions below it. */
export function syndicMayFire(tag: string): boolean {
  return isWholeTag(tag) && !MASTER_ONLY.some((pattern) => pattern.test(tag));
}

/** A tag ends at the first blank line, so one that holds or ends in a line break would smuggle in data. */
export function isWholeTag(tag: string): boolean {
  return tag !== "" && tag.length <= 4096 && !`${tag}\n`.includes(TAG_END);
}
