// What one member alone may have. All read the same journal and break ties alike, so no vote is needed.
import type { MemberState, PeerMember } from "./peers.js";

/** A jid ends in its member's number, which has two digits. */
const NUMBERS = Array.from({ length: 99 }, (_, index) => index + 1);

type Claimant = Pick<PeerMember, "boot"> & { report: Pick<MemberState, "number" | "dutySince" | "inStep" | "out"> };

/** The number that `self` should report: its own unless a rival has the better claim, and 0 if all are taken. */
export function pickNumber(self: Claimant, others: readonly Claimant[]): number {
  const { number } = self.report;
  const loses = others.some(({ boot, report }) => report.number === number && boot < self.boot);
  if (number > 0 && !loses) return number;
  return NUMBERS.find((free) => others.every(({ report }) => report.number !== free)) ?? 0;
}

/**
 * What `self` should report as `dutySince`. Of two claims the later stands: the earlier is that of a member which was
 * given up for lost. A member that is out passes the duty on if another can take it.
 */
export function reviewDuty(self: Claimant, others: readonly Claimant[], journalSeq: number): number {
  const { dutySince, inStep, out, number } = self.report;
  const able = others.filter(({ report }) => report.inStep);
  const betterPlaced = able.some(({ report }) => (report.out === out ? report.number < number : out));
  if (dutySince === 0) {
    return inStep && !betterPlaced && others.every(({ report }) => report.dutySince === 0) ? journalSeq : 0;
  }
  const outranked = others.some(
    ({ boot, report }) => report.dutySince > dutySince || (report.dutySince === dutySince && boot < self.boot),
  );
  return outranked || (out && able.some(({ report }) => !report.out)) ? 0 : dutySince;
}
