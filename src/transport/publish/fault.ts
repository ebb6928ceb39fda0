export const FAULT_KINDS = ["exited", "not-started", "frozen", "not-accepting", "not-delivering", "memory"] as const;
export type FaultKind = (typeof FAULT_KINDS)[number];

/** Why a publish daemon has to be replaced. The message follows the words "the publish daemon". */
export class Fault extends Error {
  readonly kind: FaultKind;

  constructor(kind: FaultKind, message: string, options?: ErrorOptions) {
    super(message, options);
    this.kind = kind;
  }
}
