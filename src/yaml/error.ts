/** Counted from 1. */
export interface YamlPosition {
  line: number;
  column: number;
}

/**
 * - `invalid`: Salt refuses the text too.
 * - `uncertain`: Salt's YAML 1.1 parser may refuse the text, or read it in a way of its own.
 * - `limit`: the text is nested too deeply, or its aliases expand too far.
 */
type YamlFault = "invalid" | "uncertain" | "limit";

/** The message never quotes a value, since the text may hold secrets. */
export class YamlError extends Error {
  override readonly name = "YamlError";
  readonly line: number;
  readonly column: number;

  constructor(
    readonly fault: YamlFault,
    readonly reason: string,
    { line, column }: YamlPosition,
  ) {
    super(`line ${line}, column ${column}: ${reason}`);
    this.line = line;
    this.column = column;
  }
}

/** Throws a `YamlError` for the character at `offset`. */
export type Refuse = (fault: YamlFault, reason: string, offset: number) => never;
