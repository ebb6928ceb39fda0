import { isUtf8 } from "node:buffer";
import { pyTruthy } from "../python-compat/builtins.js";
import type { Value } from "../python-compat/value.js";
import { parseYaml, YamlError } from "../yaml/parse.js";
import type { PillarSettings } from "./settings.js";

/** What one file comes to. `invalid`: Salt fails on it too. `uncertain`: only Salt can tell. */
export type Rendered = { value: Value } | { fault: YamlError["fault"]; reason: string };

const PLAIN_PIPES = new Map([
  ["yaml", ["yaml"]],
  ["jinja|yaml", ["jinja", "yaml"]],
  ["yaml_jinja", ["jinja", "yaml"]],
]);

/** Renders an SLS file if it is plain YAML. Jinja leaves a text without its tags as it is. */
export function render(bytes: Buffer, settings: PillarSettings): Rendered {
  if (!isUtf8(bytes)) return { fault: "invalid", reason: "it is not UTF-8 text" };
  const text = bytes.toString();
  if (/^[ \t\r\n]*$/.test(text)) return { value: new Map() };

  const pipe = (/^#!(?!\/)(.*)/.exec(text)?.[1] ?? settings.renderer).trim();
  const renderers = PLAIN_PIPES.get(pipe.replace(/ *\| */, "|"));
  if (!renderers?.every((name) => settings.allowedRenderers.includes(name))) {
    return { fault: "uncertain", reason: `it needs the renderer '${pipe}'` };
  }
  if (renderers.includes("jinja")) {
    if (settings.customJinja)
      return { fault: "uncertain", reason: "jinja_env or jinja_sls_env changes Jinja's syntax" };
    const tag = text.search(/\{[{%#]|^#jinja2:/m);
    if (tag >= 0) return { fault: "uncertain", reason: `line ${text.slice(0, tag).split("\n").length} uses Jinja` };
  }
  try {
    const value = parseYaml(text, { maxAliasNodes: settings.maxAliasNodes });
    return { value: pyTruthy(value) ? value : new Map() };
  } catch (error) {
    if (!(error instanceof YamlError)) throw error;
    return { fault: error.fault, reason: error.message };
  }
}
