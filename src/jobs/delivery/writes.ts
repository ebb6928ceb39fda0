// What the delivery record notes of one job on its way to one minion, as writes are made and links change.
import type { Sealing } from "./changes.js";
import type { Minion, Recipient } from "./model.js";
import { wasUnreadable } from "./rule.js";

export function noteWrite(recipient: Recipient, { key, exact, sequence }: Omit<Sealing, "at">): void {
  const { write, minion } = recipient;
  const isIndirect = minion.links.size === 0;
  recipient.mayHaveMissed = false;
  if (write) {
    const firstKey = exact ? write.firstKey : undefined;
    recipient.write = { ...write, firstKey, lastKey: key, link: undefined, isIndirect };
  } else {
    const { processes, signIns, jobs, links } = minion;
    const link = links.size === 1 ? links.values().next().value : undefined;
    const firstKey = exact ? key : undefined;
    recipient.write = { processes, signIns, jobs, firstKey, lastKey: key, link, sequence, isIndirect };
  }
}

/** For a job that went to a link under a wrong name. Nothing is known of the minion at that time, so it gets no repeat. */
export function noteStrayWrite(recipient: Recipient): void {
  const unknown = { firstKey: undefined, lastKey: "", link: undefined, sequence: undefined };
  recipient.write ??= { processes: -1, signIns: 0, jobs: 0, isIndirect: true, ...unknown };
}

export function noteRunning(recipient: Recipient | undefined): void {
  if (!recipient) return;
  if (!recipient.write) noteWrite(recipient, { key: "" });
  recipient.isRunning = true;
  recipient.mayHaveMissed = false;
}

export function noteLinkOpened(minion: Minion): void {
  for (const recipient of minion.recipients) doubt(recipient);
  noteLinksChanged(minion);
}

/** No write with a sequence above `lastWritten` reached it. */
export function noteLinkClosed(minion: Minion, name: string, lastWritten: number): void {
  for (const recipient of minion.recipients) {
    const { write } = recipient;
    if (write?.link === name) {
      write.link = undefined;
      // A nameless link that did get it may be the same minion's.
      if ((write.sequence ?? 0) > lastWritten && !recipient.job.reachedNameless) recipient.write = undefined;
    }
    if (minion.links.size === 0) doubt(recipient);
  }
  noteLinksChanged(minion);
}

/** Before the sign-in itself is noted. */
export function noteKeyGiven(minion: Minion, key: string): void {
  // Not by its open jobs, in which the members of a cluster differ while a return is on its way.
  if (minion.key !== key) minion.isProven = false;
  for (const recipient of minion.recipients) {
    if (!recipient.write || recipient.write.lastKey === key) continue;
    if (wasUnreadable(minion, recipient.write, key) && !recipient.isRunning) recipient.write = undefined;
    else if (!recipient.isRunning) doubt(recipient);
  }
}

function doubt(recipient: Recipient): void {
  recipient.mayHaveMissed = true;
  recipient.isRunning = false;
}

function noteLinksChanged(minion: Minion): void {
  minion.isProven = false;
  minion.hasJustSignedIn = false;
}
