import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { BrineError, errorMessage } from "../../../util/errors.js";
import { type DropIns, readDropIns, writeDropIns } from "./drop-ins.js";
import { BRINE_UNIT, SALT_UNIT, type Systemd, type UnitState } from "./systemd.js";

const PING_PAUSE_MS = 250;
const MAX_NAMED_MINIONS = 10;

/** The master that runs on the site's config, whichever program that is at the moment. */
export interface Site {
  /** Prints the lines of `brine-master check`, and says whether it passed. */
  check(): Promise<boolean>;
  /** Those that answer a ping, of these minions or of all. */
  ping(ids?: string[]): Promise<string[]>;
  /** Undefined unless the master is Brine. */
  brinePid(): Promise<number | undefined>;
  /** What Brine knows about these silent minions, by id. */
  explain(ids: string[]): Promise<Map<string, string>>;
}

interface Parts {
  systemd: Pick<Systemd, "run" | "state" | "lastFatalLine">;
  site: Site;
  dropInDir: string;
  say(line: string): void;
  /** Ends the wait for the minions, as a failure. */
  interrupted: AbortSignal;
}

export interface SwapOptions {
  dryRun: boolean;
  /** How long the minions have to answer the new master. */
  timeoutSeconds: number;
  /** How many of them may stay silent. */
  allowSilent: number;
}

const isRunning = ({ active }: UnitState) => active !== "inactive" && active !== "failed";
const minions = (count: number) => `${count} ${count === 1 ? "minion" : "minions"}`;

/** Changes which program salt-master.service runs, and proves that the minions follow. */
export class Swap {
  readonly #parts: Parts;
  readonly #options: SwapOptions;
  /** The units that a stop of Salt's unit has taken down, and that a start does not bring back. */
  readonly #dependents = new Set<string>();

  constructor(parts: Parts, options: SwapOptions) {
    this.#parts = parts;
    this.#options = options;
  }

  async in(wanted: DropIns): Promise<void> {
    const { systemd, site, dropInDir, say } = this.#parts;
    const [salt, brine] = [await systemd.state(SALT_UNIT), await systemd.state(BRINE_UNIT)];
    requireUsable(salt);
    if (!(await site.check())) throw refusal("the check failed", 'Mend each line that starts with "FAIL".');
    const previous = readDropIns(dropInDir);
    if (isDeepStrictEqual(previous, wanted) && !brine.enabled && (await site.brinePid()) === salt.pid) {
      return say(`${SALT_UNIT} runs Brine already (pid ${salt.pid}).`);
    }
    const running = isRunning(brine) ? BRINE_UNIT : isRunning(salt) ? SALT_UNIT : undefined;
    if (this.#options.dryRun) return this.#showPlanToSwapIn(wanted, running, brine.enabled);

    const before = await this.#pingBefore(running).catch((cause) => {
      const remedy = `Give the config folder of ${running} with -c. If its master is broken, stop the unit first.`;
      throw refusal(`the running master could not be asked for a ping: ${errorMessage(cause)}`, remedy);
    });
    if (this.#parts.interrupted.aborted) throw refusal("the command was interrupted", "Run it again.");
    try {
      await this.#stopAndWrite(running ?? SALT_UNIT, wanted);
      await this.#startBrine();
      await this.#prove(before, site.explain);
    } catch (cause) {
      throw await this.#putBack(previous, running, cause);
    }
    if (brine.enabled) {
      await systemd.run("enable", SALT_UNIT);
      await systemd.run("disable", BRINE_UNIT);
    } else if (!salt.enabled) say(`${SALT_UNIT} is not enabled, so it will not start at boot.`);
    say(`${SALT_UNIT} runs Brine. "brine-master swap out" puts Salt back.`);
  }

  /** The way out must work when Brine and its config are broken, so nothing that fails here stops it. */
  async out(): Promise<void> {
    const { systemd, dropInDir, say } = this.#parts;
    const installed = readDropIns(dropInDir);
    if (installed.size === 0) return say(`Brine is not swapped into ${SALT_UNIT}, so there is nothing to undo.`);
    const salt = await systemd.state(SALT_UNIT);
    const restarts = salt.load === "loaded" && salt.active !== "inactive";
    if (this.#options.dryRun) {
      for (const name of installed.keys()) say(`Would remove ${join(dropInDir, name)}.`);
      return say(restarts ? `Would restart ${SALT_UNIT}, and ping the minions.` : `Would leave ${SALT_UNIT} stopped.`);
    }

    const before = await this.#pingBefore(isRunning(salt) ? SALT_UNIT : undefined).catch((error) => {
      say(`No ping before the swap: ${errorMessage(error)}`);
      return [];
    });
    await this.#stopAndWrite(isRunning(salt) ? SALT_UNIT : undefined, new Map());
    if (!restarts) return say(`${SALT_UNIT} is Salt's again, and stays stopped.`);
    try {
      await this.#start(SALT_UNIT);
      await this.#prove(before);
    } catch (cause) {
      throw new BrineError("SWAP_FAILED", `Brine is swapped out, but ${errorMessage(cause)}`, { cause });
    }
    say(`${SALT_UNIT} runs Salt.`);
  }

  #showPlanToSwapIn(wanted: DropIns, running: string | undefined, movesBoot: boolean): void {
    const { dropInDir, say } = this.#parts;
    for (const [name, text] of wanted) {
      say(`Would write ${join(dropInDir, name)}:`);
      for (const line of text.split("\n")) say(line && `    ${line}`);
    }
    if (movesBoot) say(`Would enable ${SALT_UNIT} in place of ${BRINE_UNIT}.`);
    say(
      running
        ? `Would ping the minions, stop ${running}, start ${SALT_UNIT} and ping them again.`
        : `Would start ${SALT_UNIT}.`,
    );
  }

  async #pingBefore(running: string | undefined): Promise<string[]> {
    const { site, say } = this.#parts;
    const answered = running ? await site.ping() : [];
    if (answered.length > 0) say(`${minions(answered.length)} answered a ping before the swap.`);
    else say(`${running ? "No minion answered a ping" : "No master is running"}, so no minion can prove the swap.`);
    return answered;
  }

  /** A restart would stop the old master under the new one's settings, and Salt's would cut Brine's work short. */
  async #stopAndWrite(unit: string | undefined, dropIns: DropIns): Promise<void> {
    const { systemd, dropInDir } = this.#parts;
    if (unit) {
      for (const dependent of (await systemd.state(unit)).dependents) {
        if (isRunning(await systemd.state(dependent))) this.#dependents.add(dependent);
      }
      await systemd.run("stop", unit);
    }
    writeDropIns(dropInDir, dropIns);
    await systemd.run("daemon-reload");
  }

  async #start(unit: string): Promise<void> {
    const { systemd } = this.#parts;
    // Failed starts count towards the unit's limit, which would refuse this one.
    if ((await systemd.state(unit)).active === "failed") await systemd.run("reset-failed", unit);
    await systemd.run("start", unit);
    if (this.#dependents.size > 0) await systemd.run("start", "--no-block", ...this.#dependents);
  }

  async #startBrine(): Promise<void> {
    const { systemd, site } = this.#parts;
    const startedAt = new Date();
    await this.#start(SALT_UNIT).catch(async (cause) => {
      const reason = (await systemd.lastFatalLine(SALT_UNIT, startedAt)) ?? errorMessage(cause);
      throw new Error(`Brine did not start: ${reason}`, { cause });
    });
    const { pid, files } = await systemd.state(SALT_UNIT);
    if ((await site.brinePid()) !== pid) {
      throw new Error(`${SALT_UNIT} started another program than Brine: look at ExecStart in ${files.at(-1)}`);
    }
  }

  /** Minions come back on their own timers, so the silent ones are pinged until the time is up. */
  async #prove(expected: string[], explain?: Site["explain"]): Promise<void> {
    const { site, say, interrupted } = this.#parts;
    const { timeoutSeconds, allowSilent } = this.#options;
    if (expected.length === 0) return;
    say(`Waiting up to ${timeoutSeconds} s for them to answer again.`);
    const deadline = performance.now() + timeoutSeconds * 1000;
    const silent = new Set(expected);
    let failure = "";
    for (;;) {
      try {
        for (const id of await site.ping([...silent])) silent.delete(id);
        failure = "";
      } catch (error) {
        failure = `: ${errorMessage(error)}`;
      }
      if (silent.size === 0) return say(`${minions(expected.length)} answered after it.`);
      if (interrupted.aborted) throw new Error("the command was interrupted before all minions had answered");
      if (performance.now() >= deadline) break;
      await sleep(PING_PAUSE_MS);
    }

    const named = [...silent].sort().slice(0, MAX_NAMED_MINIONS);
    const reasons = await explain?.(named).catch(() => undefined);
    for (const id of named) say(`  ${id}: ${reasons?.get(id) ?? "no answer"}`);
    if (silent.size > named.length) say(`  and ${silent.size - named.length} more`);
    const verdict = `${silent.size} of ${minions(expected.length)} did not answer within ${timeoutSeconds} s${failure}`;
    if (silent.size > allowSilent) throw new Error(verdict);
    say(`${verdict}, which --allow-silent permits.`);
  }

  /** Gives the error to report. */
  async #putBack(previous: DropIns, running: string | undefined, cause: unknown): Promise<BrineError> {
    const wasSalt = running === SALT_UNIT && previous.size === 0;
    let outcome = wasSalt ? "Salt is back" : "The units are as they were";
    try {
      await this.#stopAndWrite(SALT_UNIT, previous);
      if (running) await this.#start(running);
    } catch (error) {
      outcome = `Going back failed too, so NO MASTER MAY BE RUNNING: ${errorMessage(error)}`;
    }
    return new BrineError("SWAP_FAILED", `${errorMessage(cause)}. ${outcome}`, { cause });
  }
}

export function refusal(reason: string, remedy: string): BrineError {
  return new BrineError("SWAP_REFUSED", `nothing was changed, because ${reason}`, { remedy });
}

function requireUsable({ load }: UnitState): void {
  if (load === "loaded") return;
  if (load === "not-found") {
    throw refusal(`this host has no ${SALT_UNIT}`, 'Run "systemctl enable --now brine-master" instead.');
  }
  const remedy = load === "masked" ? `Run "systemctl unmask ${SALT_UNIT}".` : `See "systemctl status ${SALT_UNIT}".`;
  throw refusal(`${SALT_UNIT} is ${load === "masked" ? load : `not loaded (${load})`}`, remedy);
}
