// Three NATS servers, three masters, HAProxy and real minions, under a stream of jobs and one fault after another.
import { existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { jetstreamManager } from "@nats-io/jetstream";
import { createCluster } from "../../harness/cluster.js";
import { WATCH_THEIR_LINK } from "../../harness/real-minion.js";
import { eventually, newKeyPair } from "../support/index.js";
import { keylessClient } from "./helpers.js";

const JOB_PAUSE_MS = 1500;
/** On a slow host, 3007.17 sends no return for as long as jobs keep arriving. */
const MAX_JOBS_IN_FLIGHT = 2;

/** Each job appends its number to a file of the minion's, and is published by the `brine` of a member in `callers`. */
class JobStream {
  jobs = [];
  #running = true;

  constructor(front, callers) {
    this.front = front;
    this.callers = callers;
    this.done = this.#publish();
  }

  ranOn(id) {
    const path = this.front.path(`ran-${id}`);
    return existsSync(path) ? readFileSync(path, "utf8").trim().split("\n").map(Number) : [];
  }

  /** Resolves with the seconds until a job that began after now was answered by all. */
  async allAnswer(ids) {
    const [from, startedAt] = [this.jobs.length, performance.now()];
    const isWhole = ({ answered }) => answered?.length === ids.length;
    const job = await eventually(() => this.jobs.slice(from).find(isWhole), {
      what: "all to answer",
      timeoutMs: 90_000,
    });
    return (job.endedAt - startedAt) / 1000;
  }

  /** Resolves when no job that was begun on this member is still waiting. */
  async stopUsing(site) {
    this.callers = this.callers.filter((caller) => caller !== site);
    await Promise.all(this.jobs.filter((job) => job.site === site).map(({ ended }) => ended));
  }

  async stop() {
    this.#running = false;
    await this.done;
    await Promise.all(this.jobs.map(({ ended }) => ended));
  }

  async #publish() {
    while (this.#running) {
      const number = this.jobs.length;
      const job = { number, site: this.callers[number % this.callers.length] };
      const args = ["*", "ledger.note", String(number), "--out=json", "--out-indent=-1"];
      job.ended = job.site.run("brine", args).then(({ code, stdout, stderr }) => {
        const returns = (stdout.match(/^\{.*/gm) ?? []).flatMap((line) => Object.entries(JSON.parse(line)));
        const answered = returns.filter(([, value]) => value === true).map(([id]) => id);
        Object.assign(job, { code, stderr, answered, endedAt: performance.now() });
      });
      this.jobs.push(job);
      await sleep(JOB_PAUSE_MS);
      const inFlight = this.jobs.filter(({ endedAt }) => endedAt === undefined);
      if (inFlight.length >= MAX_JOBS_IN_FLIGHT) await Promise.race(inFlight.map(({ ended }) => ended));
    }
  }
}

/** `config` goes to each minion. Resolves with how many seconds each fault kept some minion from answering. */
export async function playFaults(t, { releases, config }) {
  const cluster = await createCluster(t, { minimum_auth_version: 2, timeout: 8, gather_job_timeout: 3 });
  const { front } = cluster;
  const ledger = `def note(n):\n    with open("${front.path("ran-")}" + __opts__["id"], "a") as f:\n        print(n, file=f)\n    return True\n`;
  front.write("modules/modules/ledger.py", ledger);
  front.write("pillar/top.sls", "base: {'*': [site]}");
  front.write("pillar/site.sls", "greeting: hello");
  front.write("files/motd.jinja", "{{ pillar.greeting }} {{ grains.id }}");
  front.write(
    "files/motd.sls",
    `${front.path("motd-")}{{ grains.id }}:\n  file.managed: [{source: "salt://motd.jinja"}, {template: jinja}]`,
  );
  await cluster.startNats(3);
  const members = [await cluster.addMember(), await cluster.addMember(), await cluster.addMember({ cuttable: true })];
  const [first, second, third] = members;
  const fleet = await Promise.all(
    releases.map(async (release) => ({ id: `m${release}`, release, keys: await newKeyPair() })),
  );
  const ids = fleet.map(({ id }) => id);
  for (const { id, keys } of fleet) first.acceptKey(id, keys.publicKey);
  await Promise.all(members.map((site) => site.startBrine()));
  await cluster.startBalancer();
  const minionConfig = { module_dirs: [front.path("modules")], ...config };
  await Promise.all(fleet.map(({ id, ...own }) => front.startMinion(id, { ...own, config: minionConfig })));
  const settled = (among = members) => cluster.settled({ members: among, subscribers: ids.length });
  await settled();

  await t.test("state.apply works through the balancer, also after the key is rotated", async (t) => {
    const bus = await third.listen();
    second.write("cache/.dfn", "", { mode: 0o400 });
    await bus.waitFor("key");
    const { code, stdout } = await third.run("brine", ["*", "state.apply", "motd", "-t", "90"]);
    t.equal(code, 0, "all succeed", { stdout });
    for (const id of ids) t.equal(readFileSync(front.path(`motd-${id}`), "utf8").trim(), `hello ${id}`);
  });

  const stream = new JobStream(front, members);
  t.teardown(() => stream.stop());
  const seconds = {};
  await stream.allAnswer(ids);

  await t.test("a master is killed", async () => {
    await stream.stopUsing(first);
    await first.master.kill();
    seconds["a master is killed"] = await stream.allAnswer(ids);
    await first.startBrine();
    await settled();
    stream.callers = members;
  });

  await t.test("the NATS server that leads the journal is killed", async () => {
    const manager = await jetstreamManager(await keylessClient(cluster));
    const { leader } = (await manager.streams.info("brine-journal")).cluster;
    const server = cluster.nats.find(({ number }) => leader === `nats${number}`);
    await server.program.kill();
    seconds["a NATS server is killed"] = await stream.allAnswer(ids);
    await server.start();
    await settled();
  });

  await t.test("a master is cut off from NATS", async (t) => {
    t.ok((await third.metric("brine_subscribers")) > 0);
    await stream.stopUsing(third);
    third.cutOff(true);
    seconds["a master is cut off"] = await stream.allAnswer(ids);
    t.match(await third.health("/readyz"), { status: 503, body: /cut off from NATS/ });
    third.cutOff(false);
    await settled();
    stream.callers = members;
  });

  await t.test("all masters are restarted in turn, and no job is lost", async (t) => {
    await stream.allAnswer(ids);
    const from = stream.jobs.length;
    const bus = await third.listen();
    for (const site of members) {
      await stream.stopUsing(site);
      // One goes without a drain, which a stop makes up for.
      if (site !== second) t.match(await site.run("brine-master", ["drain"]), { code: 0 });
      if (site !== second) t.equal(await site.metric("brine_subscribers"), 0);
      t.has(await site.master.stop(), { code: 0 });
      await site.startBrine();
      stream.callers = members;
      await settled();
    }
    await stream.allAnswer(ids);
    await stream.stop();
    const lost = stream.jobs.slice(from).filter(({ number }) => !ids.every((id) => stream.ranOn(id).includes(number)));
    t.same(
      lost.map(({ number, stderr }) => ({ number, stderr })),
      [],
    );
    const signedIn = bus.matching("salt/auth").map(({ data }) => data.id.slice(1));
    t.same(
      signedIn.filter((release) => !WATCH_THEIR_LINK.includes(release)),
      [],
      "minions move with no new sign-in",
    );
  });

  await t.test("no job ran twice, and the caller was told of each minion that missed one", async (t) => {
    for (const id of ids) {
      const ran = stream.ranOn(id);
      t.equal(new Set(ran).size, ran.length, id);
      const missed = stream.jobs.filter(({ number }) => !ran.includes(number));
      const isTold = ({ code, stderr }) => code !== 0 && (stderr.includes(id) || stderr.includes("refused the job"));
      t.same(
        missed.filter((job) => !isTold(job)).map(({ number, code, stderr }) => ({ number, code, stderr })),
        [],
      );
    }
  });
  return seconds;
}
