/** A JSON log line as `12:00:01 WARN  message key=value`, with any stack and remedy below it. */
export function readableLine(line: string): string {
  const { time, level, msg = "", pid: _pid, err, remedy, ...facts } = JSON.parse(line);
  const clock = new Date(time).toTimeString().slice(0, 8);
  const pairs = Object.entries(facts).map(([key, value]) => ` ${key}=${JSON.stringify(value)}`);
  const stack = err === undefined ? [] : String(err?.stack ?? JSON.stringify(err)).split("\n");
  const head = `${clock} ${String(level).toUpperCase().padEnd(5)} ${msg}${pairs.join("")}`;
  return [head, ...stack.concat(remedy ?? []).map((frame) => `    ${frame}`)]
    .map((text) => `${escapeControls(text)}\n`)
    .join("");
}

/** Text from a minion can then neither steer the terminal nor forge a line. */
export function escapeControls(text: string): string {
  return text.replace(/\p{Cc}/gu, (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, "0")}`);
}
