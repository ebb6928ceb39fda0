// Man pages, made from what the commands print for --help.
import { manifest } from "./project.js";

/** A term, and then two spaces or more before its meaning. */
const ENTRY = /^ {2}(\S.*?)(?: {2,}(.*))?$/;

const roff = (text) =>
  text
    .replaceAll("\\", "\\e")
    .replaceAll("-", "\\-")
    .replaceAll("'", "\\(aq")
    .replaceAll("`", "\\(ga")
    .replace(/^\./gm, "\\&.");

/** The usage line, the paragraphs of prose, and the sections that a line with a colon starts. */
function parse(help) {
  const [usage, ...blocks] = help.trim().split(/\n{2,}/);
  const isSection = (block) => /^\S.*:\n {2}/.test(block);
  const sections = blocks.filter(isSection).map((block) => {
    const [title, ...lines] = block.split("\n");
    return { title: title.slice(0, -1), lines };
  });
  return { usage: usage.replace("Usage: ", ""), prose: blocks.filter((block) => !isSection(block)), sections };
}

function list({ title, lines }) {
  if (title === "Examples") return [".nf", ...lines.map((line) => roff(line.trim())), ".fi"];
  return lines.flatMap((line) => {
    const [, term, meaning] = ENTRY.exec(line) ?? [];
    if (term === undefined) return [roff(line.trim())];
    return [".TP", `\\fB${roff(term)}\\fR`, ...(meaning ? [roff(meaning)] : [])];
  });
}

const paragraphs = (prose) => prose.flatMap((paragraph) => [".PP", roff(paragraph)]);

/** A subsection for each command that `section` lists, and for the commands below those. */
function commands(section, words, helpOf) {
  const names = section.lines.flatMap((line) => /^ {2}(?!help\b)([\w-]+)/.exec(line)?.[1] ?? []);
  return names.flatMap((name) => {
    const { usage, prose, sections } = parse(helpOf([...words, name]));
    const own = sections.filter(({ title }) => title !== "Global Options");
    const body = own.flatMap((its) => (its.title === "Commands" ? commands(its, [...words, name], helpOf) : list(its)));
    return [`.SS "${roff(usage)}"`, ...paragraphs(prose), ...body];
  });
}

/** `helpOf(words)` gives the help of the command, or of the subcommand that the words name. */
export function manPage(name, helpOf) {
  const { usage, prose, sections } = parse(helpOf([]));
  const [summary] = prose[0].replaceAll("\n", " ").split(/\.(?: |$)/);
  const others = Object.keys(manifest.bin).filter((other) => other !== name);
  return [
    `.TH ${roff(name.toUpperCase())} 1 "" "Brine ${manifest.version}" "Brine"`,
    ".nh",
    ".ad l",
    ".SH NAME",
    `${roff(name)} \\- ${roff(summary[0].toLowerCase() + summary.slice(1))}`,
    ".SH SYNOPSIS",
    roff(usage),
    ".SH DESCRIPTION",
    ...paragraphs(prose),
    ...sections.flatMap((section) => [
      `.SH "${roff(section.title.toUpperCase())}"`,
      ...(section.title === "Commands" ? commands(section, [], helpOf) : list(section)),
    ]),
    '.SH "SEE ALSO"',
    `${others.map((other) => `\\fB${roff(other)}\\fR(1)`).join(", ")}, and the manual in /opt/brine/docs`,
    "",
  ].join("\n");
}
