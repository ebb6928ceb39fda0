import { EXIT, Exit } from "./exit.js";

export const ARGUMENT_OPTIONS = {
  no_parse: ["--no-parse <names>", "named arguments to pass as text, separated by commas"],
  args_stdin: ["--args-stdin", "read more arguments from standard input, one a line"],
};

export const splitAtCommas = (text: string): string[] => text.split(",").map((part) => part.trim());

export const unparsedNames = (option = process.env.SALT_NO_PARSE ?? ""): string[] => splitAtCommas(option);

/** Divides the arguments among several functions. The separator stands alone, or else inside words. */
export function splitAmongFunctions(words: string[], functionCount: number, separator: string): string[][] {
  const standsAlone = words.filter((word) => word === separator).length === functionCount - 1;
  let current: string[] = [];
  const groups = [current];
  for (const word of words) {
    const isCut = standsAlone ? word === separator : word.includes(separator);
    for (const [at, part] of (isCut ? word.split(separator) : [word]).entries()) {
      if (at > 0) {
        current = [];
        groups.push(current);
      }
      if (part !== "" || !isCut) current.push(part);
    }
  }
  if (groups.length === functionCount) return groups;
  const fault = groups.length < functionCount ? "without defining all arguments" : "with more arguments than commands";
  throw new Exit(EXIT.incomplete, `Cannot execute compound command ${fault}.`);
}
