// The tables in the docs that follow the source. Run this file after a build to write them again.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { brineOptions } from "../../dist/config/brine-options.js";
import { isSetting } from "../../dist/config/load.js";
import { OPTION_TABLE } from "../../dist/config/option-table.js";

const PROJECT_DIR = fileURLToPath(new URL("../..", import.meta.url));
const GENERATED = /(?<=<!-- Written by .* -->\n)[\s\S]*(?=<!-- End of the written part\. -->)/;

const code = (text) => `\`${text}\``;
const table = (heads, rows) =>
  [heads, heads.map(() => "---"), ...rows].map((row) => `| ${row.join(" | ")} |\n`).join("");

function optionTables() {
  const section = (title, heads, row) => {
    const groups = OPTION_TABLE.filter((group) => group.class.toLowerCase() === title.toLowerCase());
    return `\n## ${title}\n\n${table(heads, groups.map(row))}`;
  };
  const names = (group) => group.names.map(code).join(", ");
  return `${[
    section("Refused", ["Option", "Refused", "Why"], (group) => [
      names(group),
      group.unless === undefined ? "When set" : `Unless ${code(group.unless)}`,
      group.note,
    ]),
    section("Honoured", ["Area", "Options"], (group) => [group.note, names(group)]),
    section("Handed to Salt", ["Area", "Options"], (group) => [group.note, names(group)]),
    section("Without effect", ["Why", "Options"], (group) => [group.note, names(group)]),
  ].join("")}\n`;
}

const sourceOf = (file) => readFileSync(join(PROJECT_DIR, "src/config", file), "utf8");

/** A setting's meaning is the comment above it in the source. */
function settingRows(section, prefix, source) {
  return Object.entries(section).flatMap(([name, entry]) => {
    if (name === "limits") return [[code(`${prefix}limits.*`), "", "See [Limits](limits.md)."]];
    if (!isSetting(entry)) {
      const start = source.indexOf(` ${name}: {`);
      return settingRows(entry, `${prefix}${name}.`, start < 0 ? sourceOf(`sections/${name}.ts`) : source.slice(start));
    }
    const comment = new RegExp(`/\\*\\*((?:(?!\\*/)[^])*)\\*/\\s+${name}[:,]`).exec(source)?.[1] ?? "";
    const { fallback } = entry;
    const byDefault =
      fallback === null ? "not set" : code(typeof fallback === "string" ? fallback : JSON.stringify(fallback));
    return [[code(prefix + name), byDefault, comment.replace(/\s*\n\s*\*?\s*/g, " ").trim()]];
  });
}

/** Each page's path, its text now, and its text as the source would have it. */
export function referencePages() {
  const settings = table(
    ["Setting", "Default", "Meaning"],
    settingRows(brineOptions, "brine.", sourceOf("brine-options.ts")),
  );
  return Object.entries({ "compatibility.md": optionTables(), "configuration.md": `\n${settings}\n` }).map(
    ([name, tables]) => {
      const path = join(PROJECT_DIR, "docs", name);
      const text = readFileSync(path, "utf8");
      if (!GENERATED.test(text)) throw new Error(`${path} has lost the marks around its tables`);
      return { path, text, current: text.replace(GENERATED, () => tables) };
    },
  );
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  for (const { path, current } of referencePages()) writeFileSync(path, current);
}
