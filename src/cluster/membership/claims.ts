// Member numbers and leadership. All members read the same journal and break ties alike, so no vote is needed.
import type { PeerMember } from "./peers.js";

/** A jid ends in its member's number, which has two digits. */
const NUMBERS = Array.from({ length: 99 }, (_, index) => index + 1);

type Claimant = ReturnType<typeof toClaimant>;

export function toClaimant({ boot, report }: PeerMember) {
  return { boot, number: report.number, leaderSince: report.dutySince, synced: report.inStep, out: report.out };
}

/** The number that a member should use: its own unless another has the better claim, and 0 if all are taken. */
export function pickNumber({ boot, number }: Omit<Claimant, "synced">, others: readonly Claimant[]): number {
  if (number > 0 && !others.some((other) => other.number === number && other.boot < boot)) return number;
  return NUMBERS.find((free) => others.every((other) => other.number !== free)) ?? 0;
}

/**
 * The journal entry since which a member leads, or 0. Of two claims the later wins, because the earlier is that of a
 * member which was taken for dead. A member that is draining or stopping steps down if another can lead.
 */
export function reviewLeadership(self: Claimant, others: readonly Claimant[], journalSeq: number): number {
  const { boot, leaderSince, synced, out, number } = self;
  const able = others.filter((other) => other.synced);
  if (leaderSince === 0) {
    const hasBetterRival = able.some((other) => (other.out === out ? other.number < number : out));
    return synced && !hasBetterRival && others.every((other) => other.leaderSince === 0) ? journalSeq : 0;
  }
  const outranks = (other: Claimant) =>
    other.leaderSince > leaderSince || (other.leaderSince === leaderSince && other.boot < boot);
  return others.some(outranks) || (out && able.some((other) => !other.out)) ? 0 : leaderSince;
}
