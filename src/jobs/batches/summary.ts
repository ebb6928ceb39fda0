// A batch as its callers see it. The commands load this file, so it imports nothing.

export type BatchSummary = {
  user: string;
  minions: string[];
  /** Those whose turn has not come. */
  pending: string[];
  /** Those that did not answer the ping before the batch. */
  down: string[];
  /** Those that had their turn, and gave no answer. */
  silent: string[];
  /** Why it was halted, if it was. */
  halted: string | null;
  isOver: boolean;
};

export const reasonOfHalt = (halted: string | null) =>
  halted === "stop" ? "cancelled" : halted === "not-permitted" ? halted : "halted";

/** For the targets that the record of delivery does not know, since they have not been sent the job. */
export function unsentStates({ pending, down, silent, halted }: BatchSummary) {
  const ofPending = halted === null ? { state: "waiting" } : { state: "did-not-run", reason: reasonOfHalt(halted) };
  return new Map<string, { state: string; reason?: string }>([
    ...pending.map((id) => [id, ofPending] as const),
    // The master died between recording their round and sending it, or just after.
    ...silent.map((id) => [id, { state: "uncertain", reason: "unrecorded" }] as const),
    ...down.map((id) => [id, { state: "did-not-run", reason: "down" }] as const),
  ]);
}
