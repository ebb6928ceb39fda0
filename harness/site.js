import { chmodSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { tmpdir, userInfo } from "node:os";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { configText } from "./config-text.js";
import { EventListener, fireEvent } from "./event-bus.js";
import { BrineMaster, clearRequest, StockMaster, saltEnvironment } from "./masters.js";
import { freePort } from "./ports.js";
import { Program, run } from "./processes.js";
import { prepareMinion, RealMinion, releaseQuirks } from "./real-minion.js";
import { brineProgram, NEWEST, releaseNamed, saltProgram } from "./salt-releases.js";

/** A Unix socket's path holds 107 bytes, and Salt adds about 60 to the site's folder. */
const MAX_TEMP_DIR_CHARS = 24;
const folders = new Set();
const simulation = () => import("./simulated-minions.js");

function remove(folder) {
  rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  folders.delete(folder);
}

// Runs after the handler in processes.js, which ends the programs that write here.
process.on("exit", () => folders.forEach(remove));

/** Killing is quicker, but Node writes its coverage only when it exits by itself. */
async function end(program) {
  const isNode = program instanceof BrineMaster || program.child.spawnfile === process.execPath;
  if (!process.env.NODE_V8_COVERAGE || !isNode) return program.kill();
  // A test may have left it frozen or stuck on purpose. `stop` then kills it.
  await program.stop({ timeoutMs: 10_000 }).catch(() => {});
}

/** A temporary folder that goes when `t` ends, or else when the process does. */
export function tempDir(t) {
  const folder = mkdtempSync(join(tmpdir().length <= MAX_TEMP_DIR_CHARS ? tmpdir() : "/tmp", "brine-"));
  folders.add(folder);
  t?.teardown(() => remove(folder));
  return folder;
}

/**
 * One master's configuration, folders and ports, and all that runs on them. `options` are Salt's, with Brine's under
 * `brine`. The site closes when `t` ends; pass undefined to close it yourself.
 */
export async function createSite(t, options = {}, { host = "127.0.0.1", ports } = {}) {
  const site = new Site(
    host,
    ports ?? { publish: await freePort(), request: await freePort(), health: await freePort() },
  );
  site.configure(options);
  t?.teardown(() => site.close({ showOutput: !t.passing() }));
  return site;
}

class Site {
  /** The master started last. */
  master;
  #options = {};
  #brineOptions = {};
  #programs = [];
  #closers = [];

  constructor(host, ports) {
    this.host = host;
    this.ports = ports;
    this.dir = tempDir();
    // Open to all, for tests in which the master drops to another user.
    chmodSync(this.dir, 0o755);
    this.configDir = this.path("etc");
    this.pkiDir = this.path("pki");
    this.cacheDir = this.path("cache");
    this.sockDir = this.path("run");
  }

  path(...parts) {
    return join(this.dir, ...parts);
  }

  /** Writes a file under the site, such as "files/top.sls" or "pillar/top.sls", and returns its full path. */
  write(relativePath, content, options) {
    const path = this.path(relativePath);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content, options);
    return path;
  }

  /** Adds options to the master's file, for the next start. An undefined value removes one. */
  configure(options) {
    this.#options = { ...this.#options, ...options, brine: { ...this.#options.brine, ...options.brine } };
    const { brine } = this.#options;
    const all = {
      root_dir: this.dir,
      user: userInfo().username,
      interface: this.host,
      publish_port: this.ports.publish,
      ret_port: this.ports.request,
      pki_dir: this.pkiDir,
      cachedir: this.cacheDir,
      sock_dir: this.sockDir,
      file_roots: { base: [this.path("files")] },
      pillar_roots: { base: [this.path("pillar")] },
      log_level: "info",
      worker_threads: 2,
      enable_fqdns_grains: false,
      ...this.#options,
      brine: { ...brine, health: { interface: this.host, port: this.ports.health, ...brine.health } },
    };
    this.write("etc/master", configText(all));
  }

  acceptKey(id, publicKey) {
    mkdirSync(this.pkiDir, { recursive: true, mode: 0o700 });
    this.write(join("pki/minions", id), publicKey.trimEnd());
  }

  /** Starts Brine, with no Salt unless `salt` names a release, and waits for readiness unless `wait` is false. */
  async startBrine({ wait = true, ...options } = {}) {
    this.#brineOptions = options;
    this.master = this.#own(new BrineMaster(this, options));
    return this.#started(this.master, wait);
  }

  /** Stops the master, whichever it is, and starts Brine as it was last started. */
  async restartBrine({ signal, ...options } = {}) {
    await this.master.stop({ signal });
    return this.startBrine({ ...this.#brineOptions, ...options });
  }

  async startStock(release = NEWEST, { wait = true, ...options } = {}) {
    this.master = this.#own(new StockMaster(this, releaseNamed(release), options));
    return this.#started(this.master, wait);
  }

  /**
   * Starts a real minion. Its key is accepted beforehand unless `accept` is false, and then it is not waited for.
   * Starting the same id again reuses its folder and keys.
   */
  async startMinion(id, { release = NEWEST, accept = true, wait = accept, ...options } = {}) {
    const config = { ...releaseQuirks(this, release, options.config), ...options.config };
    const prepared = await prepareMinion(this, id, { accept, ...options, config });
    return this.#started(this.#own(new RealMinion(releaseNamed(release), prepared, options)), wait);
  }

  /** A simulated minion that has not connected yet. Its key is accepted beforehand unless `accept` is false. */
  async createSimulated(id, options) {
    return (await simulation()).createSimulated(this, id, options);
  }

  /** A simulated minion that has signed in, subscribed and fetched its pillar; with `subscribe: false`, signed in. */
  async startSimulated(id, options) {
    return (await simulation()).startSimulated(await this.createSimulated(id, options), options);
  }

  /** Starts `m1`, `m2` and so on at once. `options` may be a function of the minion's number. */
  async startCrowd(count, options = {}) {
    const { startSimulated } = await simulation();
    const created = [];
    for (let number = 1; number <= count; number++) {
      const { prefix = "m", id = prefix + number, ...own } = typeof options === "function" ? options(number) : options;
      created.push([await this.createSimulated(id, own), own]);
    }
    return Promise.all(created.map(([minion, own]) => startSimulated(minion, own)));
  }

  /** Runs `salt-call` as the minion `id`, which need not be running. */
  async saltCall(id, args, { release = NEWEST, timeoutMs, ...options } = {}) {
    const { dir } = await prepareMinion(this, id, options);
    return run(saltProgram(release, "salt-call"), ["-c", dir, "-l", "warning", ...args], { timeoutMs });
  }

  /** Runs one of Brine's commands on this site, such as `run("brine-key", ["-L"])`. */
  run(name, args = [], options = {}) {
    return run(...this.#command(name, args, options));
  }

  /** Runs one of Salt's commands on this site, such as `runStock("3008", "salt", ["*", "test.ping"])`. */
  runStock(release, name, args = [], options = {}) {
    return run(saltProgram(release, name), ["-c", this.configDir, ...args], options);
  }

  /** Starts one of Brine's commands on this site and leaves it running. */
  start(name, args = [], options = {}) {
    return this.spawn(...this.#command(name, args, options));
  }

  /** Starts any program that should end with the site. */
  spawn(command, args, options) {
    return this.#own(new Program(command, args, options));
  }

  /** Sends an unencrypted request to the master, and resolves with the reply as plain values. */
  clearRequest(load, options) {
    return clearRequest(this.ports.request, load, { host: this.host, ...options });
  }

  /** Publishes a job with the master's own key, by default `test.ping` to all. Resolves with `{jid, minions}`. */
  async publish(job = {}, options) {
    const user = userInfo().username;
    const key = readFileSync(join(this.cacheDir, `.${user}_key`), "utf8");
    const defaults = { cmd: "publish", tgt: "*", tgt_type: "glob", fun: "test.ping", arg: [], ret: "", jid: "" };
    const reply = await this.clearRequest({ ...defaults, key, user, ...job }, options);
    if (!reply.load?.jid) throw new Error(`the master did not publish: ${JSON.stringify(reply)}`);
    return reply.load;
  }

  /** Asks Brine's health port, and resolves with `{status, headers, body}`. */
  health(path, { headers, timeoutMs = 30_000 } = {}) {
    const request = { host: this.host, port: this.ports.health, path, headers, agent: false };
    return new Promise((resolve, reject) => {
      get({ ...request, signal: AbortSignal.timeout(timeoutMs) }, (response) => {
        const { statusCode: status, headers } = response;
        text(response).then((body) => resolve({ status, headers, body }), reject);
      }).on("error", reject);
    });
  }

  /** The sum of a metric's series that have the given labels; 0 if there is none. */
  async metric(name, labels = {}) {
    const wanted = Object.entries(labels).map(([label, value]) => `${label}="${value}"`);
    return (await this.health("/metrics")).body
      .split("\n")
      .filter((line) => line.split(/[ {]/, 1)[0] === name && wanted.every((pair) => line.includes(pair)))
      .reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(" "))), 0);
  }

  /** Listens on the running master's event bus. */
  async listen(options) {
    const listener = await EventListener.connect(this.sockDir, options);
    this.onClose(() => listener.close());
    return listener;
  }

  fireEvent(tag, data, options) {
    return fireEvent(this.sockDir, tag, data, options);
  }

  onClose(close) {
    this.#closers.push(close);
  }

  async close({ showOutput = false } = {}) {
    for (const close of this.#closers.splice(0).reverse()) await close();
    const programs = this.#programs.splice(0);
    await Promise.all(programs.map(end));
    for (const { name, output } of showOutput ? programs.slice(-8) : []) {
      process.stderr.write(`--- last output of ${name} ---\n${output.slice(-2000)}\n`);
    }
    remove(this.dir);
  }

  #command(name, args, { salt = this.#brineOptions.salt, env, ...options }) {
    const [node, script] = brineProgram(name);
    return [
      node,
      [script, "-c", this.configDir, ...args],
      { name, env: { ...saltEnvironment(salt), ...env }, ...options },
    ];
  }

  #own(program) {
    this.#programs.push(program.guard());
    if (process.env.BRINE_TEST_QUICK) {
      throw new Error(`a quick run started ${program.name}: add the call to native-tests/support/quick-files.js`);
    }
    return program;
  }

  async #started(program, wait) {
    if (wait) await program.ready();
    return program;
  }
}
