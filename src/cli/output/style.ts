const COLOR_CODES = {
  red: "0;31",
  lightRed: "0;1;31",
  green: "0;32",
  lightGreen: "0;1;32",
  lightYellow: "0;1;33",
  blue: "0;34",
  lightBlue: "0;1;34",
  magenta: "0;35",
  lightMagenta: "0;1;35",
  cyan: "0;36",
} as const;

export type Color = keyof typeof COLOR_CODES;

// Tab, newline, CRLF and NUL do nothing to a terminal that plain text could not.
const CONTROL = String.raw`[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)`;
const CONTROLS = new RegExp(CONTROL, "g");
const CONTROLS_BUT_COLOR = new RegExp(String.raw`(?!\x1b\[[0-9;]*m)(?:${CONTROL})`, "g");

/** How text reaches the terminal. Whatever a minion wrote goes through `safe` or `paint`. */
export class Style {
  readonly #colored: boolean;
  readonly #controls: RegExp;

  constructor({ color, minionColors }: { color: boolean; minionColors: boolean }) {
    this.#colored = color;
    this.#controls = minionColors ? CONTROLS_BUT_COLOR : CONTROLS;
  }

  safe(text: string): string {
    return text.replace(this.#controls, "?");
  }

  start(color: Color): string {
    return this.#colored ? `\x1b[${COLOR_CODES[color]}m` : "";
  }

  get end(): string {
    return this.#colored ? "\x1b[0;0m" : "";
  }

  paint(color: Color, text: string): string {
    return this.start(color) + this.safe(text) + this.end;
  }
}
