import { spawn } from "node:child_process";
import { constants } from "node:os";
import { eventually, Hopeless } from "./eventually.js";
import { commandLine, isAlive, processTree, signal } from "./process-tree.js";

const MAX_OUTPUT_CHARS = 64 * 1024 * 1024;
const running = new Set();

process.on("exit", () => {
  for (const program of running) program.killTree();
});
for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => process.exit(128 + constants.signals[name]));

/** A program in a process group of its own, with its output captured. It never outlives this process. */
export class Program {
  stdout = "";
  stderr = "";
  /** `{code, signal}` once the program has ended. */
  exit;
  #guard;

  constructor(command, args, { name = command, env, cwd, input, uid, gid } = {}) {
    this.name = name;
    this.child = spawn(command, args, { env: { ...process.env, ...env }, cwd, uid, gid, detached: true });
    this.pid = this.child.pid;
    for (const stream of ["stdout", "stderr"]) {
      this.child[stream].setEncoding("utf8").on("data", (text) => {
        if (this[stream].length < MAX_OUTPUT_CHARS) this[stream] += text;
      });
    }
    // A program may exit without reading its input.
    this.child.stdin.on("error", () => {}).end(input);
    /** Resolves with `{code, signal}`. */
    this.exited = new Promise((resolve) => {
      const end = (code, signal) => {
        this.exit = { code, signal };
        resolve(this.exit);
      };
      this.child.on("exit", end).on("error", (error) => {
        this.stderr += `${error.message}\n`;
        end(127, null);
      });
    });
    this.closed = new Promise((resolve) => this.child.on("close", resolve));
    if (this.pid !== undefined) running.add(this);
  }

  /** Ends the group even if this process is killed outright, which closes the pipe that the guard reads. */
  guard() {
    if (this.pid === undefined) return this;
    const options = { stdio: ["pipe", "ignore", "ignore"], detached: true };
    this.#guard = spawn("sh", ["-c", `read _; kill -KILL -${this.pid}`], options);
    this.#guard.unref();
    this.#guard.stdin.unref();
    return this;
  }

  get output() {
    return this.stdout + this.stderr;
  }

  /** The lines of output that are JSON objects, parsed: Brine's log. */
  get log() {
    const completeLines = [this.stdout, this.stderr].flatMap((text) => text.split("\n").slice(0, -1));
    return completeLines.filter((line) => line.startsWith('{"')).map((line) => JSON.parse(line));
  }

  /** Like `eventually`, but gives up as soon as the program has ended, and shows its last output. */
  async until(attempt, options) {
    try {
      return await eventually(async () => {
        const exit = this.exit;
        if (exit === undefined) return attempt();
        await Promise.race([this.closed, new Promise((resolve) => setTimeout(resolve, 1000).unref())]);
        const result = await Promise.resolve()
          .then(attempt)
          .catch(() => undefined);
        if (result) return result;
        throw new Hopeless(`${this.name} ended with ${exit.signal ?? exit.code}`);
      }, options);
    } catch (error) {
      error.message += `\n--- last output of ${this.name} ---\n${this.output.slice(-3000)}`;
      throw error;
    }
  }

  waitForOutput(pattern, options) {
    return this.until(() => this.output.match(pattern), { what: `${pattern} from ${this.name}`, ...options });
  }

  /** The first log record whose `msg` matches a pattern, or that a function picks. */
  waitForLog(wanted, options) {
    const picks = wanted instanceof RegExp ? (record) => wanted.test(record.msg) : wanted;
    return this.until(() => this.log.find(picks), { what: `${wanted} in the log of ${this.name}`, ...options });
  }

  /** The ids of the living descendants whose command line matches. */
  descendants(pattern = /^/) {
    const pids = processTree(this.pid).map(({ pid }) => pid);
    return pids.filter((pid) => pid !== this.pid && pattern.test(commandLine(pid)));
  }

  /** Signals the main process only. */
  signal(name) {
    this.child.kill(name);
  }

  freeze() {
    signal(-this.pid, "SIGSTOP");
  }

  thaw() {
    signal(-this.pid, "SIGCONT");
  }

  /** Asks the main process to stop, waits for it, then kills what is left. Resolves with `{code, signal}`. */
  async stop({ signal = "SIGTERM", timeoutMs = 60_000 } = {}) {
    this.signal(signal);
    try {
      return await eventually(() => this.exit, { what: `${this.name} to stop`, timeoutMs, intervalMs: 20 });
    } finally {
      await this.kill();
    }
  }

  /** Kills the program and all its descendants, and waits until they are gone. */
  async kill() {
    const pids = this.killTree();
    await this.exited;
    await eventually(() => !pids.some(isAlive), { what: `the processes of ${this.name} to end` });
  }

  killTree() {
    if (!running.delete(this)) return [];
    const pids = processTree(this.pid).map(({ pid }) => pid);
    for (const pid of [-this.pid, ...pids]) signal(pid, "SIGKILL");
    this.#guard?.kill("SIGKILL");
    return pids;
  }
}

/** Runs a program to its end and resolves with `{code, signal, stdout, stderr, json}`, whatever the exit code. */
export async function run(command, args = [], { timeoutMs = 120_000, ...options } = {}) {
  const program = new Program(command, args, options);
  let overdue = false;
  const timer = setTimeout(() => {
    overdue = true;
    program.killTree();
  }, timeoutMs);
  await program.closed;
  clearTimeout(timer);
  running.delete(program);
  if (overdue) throw new Error(`${command} ${args.join(" ")} ran over ${timeoutMs} ms\n${program.output.slice(-3000)}`);
  const { stdout, stderr } = program;
  const json = () => {
    try {
      return JSON.parse(stdout);
    } catch (cause) {
      throw new Error(`${command} printed no JSON:\n${program.output.slice(-3000)}`, { cause });
    }
  };
  return Object.defineProperty({ ...program.exit, stdout, stderr }, "json", { get: json });
}

/** Like `run`, but a failure is an error. */
export async function runOrThrow(command, args = [], options) {
  const result = await run(command, args, options);
  if (result.code === 0) return result;
  const output = (result.stdout + result.stderr).slice(-3000);
  throw new Error(`${command} ${args.join(" ").slice(0, 200)} ended with ${result.signal ?? result.code}\n${output}`);
}
