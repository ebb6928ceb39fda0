// The last line of a terminal, which is drawn again and again. Whatever else writes there hides it first.

const ERASE_LINE = "\r\x1b[K";
const DEFAULT_COLUMNS = 80;

let shown: string | undefined;

/** Both streams count: a line on standard error would land in the middle of a pager's screen. */
export function isInteractive(): boolean {
  return Boolean(process.stdout.isTTY && process.stderr.isTTY) && process.env.TERM !== "dumb";
}

/** `text` is ASCII. It is cut to the terminal's width, since a line that wraps cannot be erased. */
export function showStatus(text: string): void {
  if (text === shown) return;
  shown = text;
  process.stderr.write(ERASE_LINE + text.slice(0, (process.stderr.columns || DEFAULT_COLUMNS) - 1));
}

export function hideStatus(): void {
  if (shown !== undefined) process.stderr.write(ERASE_LINE);
  shown = undefined;
}
