import { pyStr } from "../../python-compat/builtins.js";
import { sortedEntries } from "../../python-compat/text.js";
import { Ext, type Value } from "../../python-compat/value.js";
import { hasLineBreak, type ScalarPlace, writeDate, writeDoubleQuoted, writeText, YamlPage } from "./yaml-scalar.js";

const MAX_SIMPLE_KEY_BYTES = 128;

/** YAML 1.1 puts a dot before `nan` and `inf`, and reads an exponent as a float only after a decimal point. */
const yamlNumber = (text: string) => text.replace(/nan|inf/, ".$&").replace(/^(-?\d+)e/, "$1.0e");

function isSimpleKey(key: Value): boolean {
  if (typeof key !== "string") return !Buffer.isBuffer(key);
  return !hasLineBreak(key) && Buffer.byteLength(key) <= MAX_SIMPLE_KEY_BYTES;
}

/** As Salt's `yaml` outputter. A negative `indent` asks for flow style; one outside 2 to 9 counts as 2. */
export function formatYaml(data: Value, indent = 2): string {
  const page = new YamlPage();
  const step = indent >= 2 && indent <= 9 ? indent : 2;

  function writeBytes(bytes: Buffer, place: ScalarPlace): void {
    const lines = bytes.toString("base64").match(/.{1,76}/g) ?? [];
    page.token("!!binary");
    if (place.inFlow || lines.length === 0) {
      writeDoubleQuoted(page, lines.map((line) => `${line}\n`).join(""), place);
      return;
    }
    page.token("|");
    page.lineBreak();
    for (const line of lines) {
      page.indent(place.indent);
      page.put(line);
      page.lineBreak();
    }
  }

  function writeScalar(value: Value, place: ScalarPlace): void {
    if (typeof value === "string") writeText(page, value, place);
    else if (Buffer.isBuffer(value)) writeBytes(value, place);
    else if (value instanceof Ext) writeDate(page, pyStr(value), place);
    else if (value === null || typeof value === "boolean") page.token(String(value));
    else page.token(yamlNumber(pyStr(value)));
  }

  function writeFlow(value: Value, column: number, isKey = false): void {
    if (!Array.isArray(value) && !(value instanceof Map)) {
      writeScalar(value, { indent: column, inFlow: true, isKey });
      return;
    }
    const items: [Value | undefined, Value][] = Array.isArray(value)
      ? value.map((item) => [undefined, item])
      : (sortedEntries(value) ?? [...value]);
    page.token(Array.isArray(value) ? "[" : "{", { opens: true });
    for (const [at, [key, item]] of items.entries()) {
      if (at > 0) page.put(",");
      if (page.isPastWidth) page.indent(column);
      if (key !== undefined && isSimpleKey(key)) {
        writeFlow(key, column + step, true);
        page.put(":");
      } else if (key !== undefined) {
        page.token("?");
        writeFlow(key, column + step);
        if (page.isPastWidth) page.indent(column);
        page.token(":");
      }
      writeFlow(item, column + step);
    }
    page.put(Array.isArray(value) ? "]" : "}");
  }

  /** A list under a plain key starts at `listColumn`, level with that key. */
  function writeBlock(value: Value, column: number, listColumn = column): void {
    if (Array.isArray(value) && value.length > 0) {
      for (const item of value) {
        page.indent(listColumn);
        page.token("-", { indents: true });
        writeBlock(item, listColumn + step);
      }
    } else if (value instanceof Map && value.size > 0) {
      for (const [key, item] of sortedEntries(value) ?? value) writeEntry(key, item, column);
    } else if (Array.isArray(value) || value instanceof Map) {
      writeFlow(value, column);
    } else {
      writeScalar(value, { indent: column || step, inFlow: false, isKey: false });
    }
  }

  function writeEntry(key: Value, item: Value, column: number): void {
    page.indent(column);
    if (isSimpleKey(key)) {
      writeScalar(key, { indent: column + step, inFlow: false, isKey: true });
      page.put(":");
      writeBlock(item, column + step, column);
      return;
    }
    page.token("?", { indents: true });
    writeBlock(key, column + step);
    page.indent(column);
    page.token(":", { indents: true });
    writeBlock(item, column + step);
  }

  if (indent < 0 && (Array.isArray(data) || data instanceof Map)) writeFlow(data, step);
  else writeBlock(data, 0);
  return page.text;
}
