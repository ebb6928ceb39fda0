import { visible } from "../util/visible-text.js";

/** A JSON log line as `12:00:01 WARN  message key=value`, with any stack and remedy below it. */
export function readableLine(line: string): string {
  const { time, level, msg = "", pid: _pid, err, remedy, ...facts } = JSON.parse(line);
  const clock = new Date(time).toTimeString().slice(0, 8);
  const pairs = Object.entries(facts).map(([key, value]) => ` ${key}=${JSON.stringify(value)}`);
  const stack = err === undefined ? [] : String(err?.stack ?? JSON.stringify(err)).split("\n");
  const head = `${clock} ${String(level).toUpperCase().padEnd(5)} ${msg}${pairs.join("")}`;
  return [head, ...stack.concat(remedy ?? []).map((frame) => `    ${frame}`)]
    .map((text) => `${visible(text)}\n`)
    .join("");
}
