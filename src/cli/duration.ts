import { usageError } from "./exit.js";

const UNIT_SECONDS: Record<string, number> = { "": 1, s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };
const NUMBER = String.raw`\d+(?:\.\d+)?`;
const PART = new RegExp(`(${NUMBER}) *([smhdw]?)`, "g");
const DURATION = new RegExp(`^(?:${NUMBER}|(?:${NUMBER} *[smhdw] *)+)$`);

/** The seconds in `90`, `8h` or `1h30m`. Capitals are refused, since `1M` may mean a month. */
export function parseDuration(flag: string, text: string): number {
  if (!DURATION.test(text.trim())) throw usageError(`option ${flag}: '${text}' is not a time like 90s, 30m, 8h or 2d`);
  return [...text.matchAll(PART)].reduce(
    (sum, [, count, unit = ""]) => sum + Number(count) * (UNIT_SECONDS[unit] ?? 1),
    0,
  );
}
