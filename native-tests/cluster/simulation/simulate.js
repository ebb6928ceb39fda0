import { fileURLToPath } from "node:url";
import { run } from "../../support/index.js";

const MAIN = fileURLToPath(new URL("main.js", import.meta.url));

/** Runs main.js in a process of its own, since tap hooks every promise. */
export async function simulate(...args) {
  const nodeArgs = ["--max-semi-space-size=64", MAIN, ...args.map(String)];
  const { stdout, stderr } = await run(process.execPath, nodeArgs, { timeoutMs: 3_600_000 });
  return { stderr, lines: (stdout.match(/^\{.*/gm) ?? []).map((line) => JSON.parse(line)) };
}
