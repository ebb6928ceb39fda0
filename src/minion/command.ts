import { Command } from "commander";
import { pyRepr } from "../python-compat/builtins.js";
import { BrineError, errorMessage } from "../util/errors.js";
import { VERSION } from "../util/version.js";
import { Minion } from "./minion.js";
import { openKeyFiles, readSettings } from "./settings.js";

const SIGN_IN_MESSAGES = {
  accepted: "signed in",
  pending: "waiting for the master to accept this minion's key (brine-key -a)",
  refused: "the master has rejected this minion's key, or holds another key for its id",
  full: "the master has reached max_minions",
  unanswered: "the master does not answer",
};

function say(text: string): void {
  process.stderr.write(`brine-minion: ${text}\n`);
}

function printError(error: unknown): void {
  say(errorMessage(error));
  if (error instanceof BrineError && error.remedy) say(error.remedy);
}

async function runMinion(configDir: string): Promise<void> {
  const { pkiDir, ignored, ...settings } = readSettings(configDir);
  if (ignored.length > 0) say(`options without effect here: ${ignored.join(", ")}`);
  const { keys, masterKey, trustMaster } = openKeyFiles(pkiDir, settings.algorithms.key_type);
  let lastState: string | undefined;
  const minion = new Minion({
    ...settings,
    keys,
    masterKey,
    onSignIn(outcome) {
      if (outcome.state === "accepted" && !masterKey) trustMaster(outcome.masterKey);
      if (outcome.state !== lastState) say(SIGN_IN_MESSAGES[outcome.state]);
      lastState = outcome.state;
    },
    onJob: (job) => say(`running ${pyRepr(job.get("fun") ?? null)} for job ${pyRepr(job.get("jid") ?? null)}`),
    onError: printError,
  });
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => minion.stop());
  say(`${settings.id} is connecting to ${settings.host}:${settings.port}`);
  try {
    await minion.start();
    say(`${settings.id} is ready`);
  } catch (error) {
    if (minion.stopped.aborted) return;
    minion.stop();
    throw error;
  }
}

export async function main(): Promise<void> {
  await new Command("brine-minion")
    .description("A small minion for demos, tests and load. It does not replace salt-minion.")
    .version(VERSION)
    // No default: /etc/salt would lend it the identity of the host's real minion.
    .requiredOption("-c, --config-dir <dir>", "the folder that holds the file `minion`")
    .action(({ configDir }: { configDir: string }) => runMinion(configDir))
    .parseAsync()
    .catch((error) => {
      printError(error);
      process.exitCode = 1;
    });
}
