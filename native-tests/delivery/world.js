// A master's delivery record among model minions, with a clock and a journal of its own. The minions follow what real
// ones were seen to do: each process has a token and remembers 100 jids, and fetches the AES key when it meets a new one.
const REMEMBERED_JIDS = 100;

class ModelMinion {
  connection;
  /** Counts the machines that have had this id. */
  machine = 0;
  isPaused = false;
  unsentReturns = [];

  /** `kind` is `plain`, `resources` (which runs repeats) or `nameless`. */
  constructor(id, kind) {
    Object.assign(this, { id, kind });
  }
}

export class World {
  now = 0;
  violations = [];
  seen = { late: 0, again: 0, "did-not-run": 0, uncertain: 0, runs: 0 };
  #record;
  #journal = { snapshot: "[]", changes: [], flushed: 0 };
  #key = 0;
  #counter = 0;
  #sequence = 0;
  /** Those that the master believes to be open. */
  #connections = new Set();
  #probes = new Map();
  /** By jid: the deadline and the machines that the caller meant, and what each target did and was said to do. */
  #jobs = new Map();

  constructor(DeliveryRecord, random) {
    Object.assign(this, { DeliveryRecord, random });
    this.#record = new DeliveryRecord();
    const kinds = ["plain", "plain", "resources", this.#chance(0.2) ? "nameless" : "plain"];
    this.minions = kinds.map((kind, index) => new ModelMinion(`m${index}`, kind));
    for (const minion of this.minions) this.#startProcess(minion, { isFirst: true });
  }

  run(steps) {
    const any = () => this.#pick(this.minions);
    const actions = [
      [14, () => this.#publish(this.minions.filter(() => this.#chance(0.6)))],
      [8, () => this.#broadcastAll()],
      [16, () => this.#read(any())],
      [6, () => this.#sendReturns(any())],
      [6, () => this.#cut(any())],
      [3, () => Object.assign(any().connection ?? {}, { swallows: true })],
      [10, () => this.#connect(any())],
      [6, () => this.#noticeClosed()],
      [4, () => this.#startProcess(any(), { isFirst: false })],
      [1, () => this.#signIn(any(), this.#next())],
      [3, () => Object.assign(any(), { isPaused: this.#chance(0.5) })],
      [4, () => this.#key++],
      [0.5, () => this.#flood(any())],
      [8, () => (this.now += this.random() * 2000)],
      [3, () => this.#expire()],
      [2, () => this.#callerGivesUp(any())],
      [2, () => this.#crash({ losesPower: this.#chance(0.3) })],
      [1, () => this.#rewriteJournal()],
      [0.5, () => this.#replaceMachine(any())],
    ];
    const lots = actions.flatMap(([weight, action]) => Array(2 * weight).fill(action));
    for (let step = 0; step < steps; step++) this.#pick(lots)();
    this.#finish();
  }

  /** Lets every deadline pass and every minion read what it has. Then each target must have returned or been named. */
  #finish() {
    this.now += 1_000_000;
    this.#expire();
    for (const minion of this.minions) {
      minion.isPaused = false;
      this.#connect(minion);
      this.#read(minion);
    }
    if (this.#record.jobs.size > 0) this.violations.push("a job is open after its deadline");
    for (const [jid, { targets, wasLost }] of this.#jobs) {
      for (const [id, { verdict, hasReturned }] of targets) {
        if (!verdict && !hasReturned && !wasLost) this.violations.push(`unnamed: ${jid} on ${id}`);
      }
    }
  }

  #publish(minions, waits = this.#chance(0.2)) {
    const jid = `j${this.#next()}`;
    const ids = minions.map(({ id }) => id);
    const deadline = this.now + (waits ? 60_000 : 13_000);
    const targets = new Map(minions.map(({ id, machine }) => [id, { machine, runs: 0 }]));
    this.#jobs.set(jid, { deadline, waits, targets });
    const facts = { ref: jid, jid, fun: "f", user: "u", load: "", acceptedAt: this.now, deadline, waits };
    const flags = { filtered: false, mayMatchAny: this.#chance(0.3), relayed: false, quiet: false };
    const keyDigests = waits ? minions.map(({ id, machine }) => [id, `key${machine}`]) : undefined;
    this.#commit(
      { type: "job", job: { ...facts, ...flags, minions: ids, resources: [], relays: [], keyDigests } },
      waits,
    );
    if (this.#chance(0.8)) this.#broadcastAll();
  }

  /** More jobs than a minion remembers. */
  #flood(minion) {
    for (let count = 0; count < REMEMBERED_JIDS + 5; count++) {
      this.#publish([minion], false);
      this.#broadcastAll();
    }
    const kept = [...minion.unsentReturns];
    this.#read(minion);
    minion.unsentReturns = minion.unsentReturns.slice(kept.length);
    this.#sendReturns(minion);
    minion.unsentReturns = kept;
  }

  #broadcastAll() {
    for (const { ref, hasLeft } of [...this.#record.jobs.values()]) {
      if (hasLeft || !this.#commit({ type: "broadcast", ref, ...this.#sealing() }).toWrite) continue;
      for (const connection of this.#connections) this.#write(connection, ref);
    }
  }

  #catchUp(ids) {
    for (const [{ ref, waits }, owed] of this.#record.owed(ids, this.now)) {
      const { late, again } = this.#commit({ type: "write", ref, ids: owed, ...this.#sealing() }, waits);
      this.seen.late += late.length;
      this.seen.again += again.length;
      for (const connection of this.#connectionsOf([...late, ...again])) this.#write(connection, ref);
    }
    for (const id of ids.filter((each) => this.#record.needsProbe(each))) {
      this.#probes.set(id, `probe${this.#next()}`);
      this.#commit({ type: "probe", ids: [id] });
      this.#sequence++;
      for (const connection of this.#connectionsOf([id])) this.#write(connection, this.#probes.get(id));
    }
  }

  #write(connection, jid) {
    if (this.now >= this.#jobs.get(jid)?.deadline) this.violations.push(`after the deadline: ${jid}`);
    if (connection.isReset) return;
    connection.lastWritten = this.#sequence;
    if (!connection.swallows) connection.buffer.push({ jid, key: this.#key });
  }

  #read(minion) {
    if (minion.isPaused) return;
    for (const { jid, key } of minion.buffer.splice(0)) {
      if (key !== minion.key) minion.key = this.#signIn(minion, minion.token);
      const target = this.#jobs.get(jid)?.targets.get(minion.id);
      if (key !== minion.key || !(target || jid.startsWith("probe"))) continue;
      if (minion.jids.includes(jid) && minion.kind !== "resources") continue;
      minion.jids = [...minion.jids, jid].slice(-REMEMBERED_JIDS);
      minion.unsentReturns.push(jid);
      if (!target) continue;
      this.seen.runs++;
      if (++target.runs > 1) this.violations.push(`ran twice: ${jid} on ${minion.id}`);
      if (target.verdict === "did-not-run") this.violations.push(`false "did not run": ${jid} on ${minion.id}`);
      if (this.#jobs.get(jid).waits && target.machine !== minion.machine) this.violations.push(`wrong machine: ${jid}`);
    }
  }

  #sendReturns({ id, unsentReturns }) {
    for (const jid of unsentReturns.splice(0)) {
      if (this.#probes.get(id) === jid) this.#commit({ type: "prove", ids: [id] });
      if (!this.#jobs.has(jid)) continue;
      this.#jobs.get(jid).targets.get(id).hasReturned = true;
      this.#commit({ type: "return", jid, ids: [id] });
    }
  }

  #startProcess(minion, { isFirst }) {
    // A job's process may keep the old connection open.
    if (minion.connection && this.#chance(0.3)) minion.connection = undefined;
    this.#cut(minion);
    Object.assign(minion, { token: this.#next(), jids: [], buffer: [], unsentReturns: [], isPaused: false });
    minion.key = this.#signIn(minion, isFirst ? undefined : minion.token);
    if (this.#chance(0.7)) this.#connect(minion);
  }

  #signIn({ id, machine, kind }, token) {
    const facts = { id, at: this.now, keyDigest: `key${machine}`, runsRepeats: kind === "resources" };
    this.#commit({ type: "sign-in", ...facts, token: token?.toString(), key: `aes${this.#key}` }, false, "later");
    return this.#key;
  }

  #connect(minion) {
    if (minion.connection) return void this.#catchUp([minion.id]);
    if (this.#chance(0.5)) minion.key = this.#signIn(minion, minion.token);
    // As with libzmq 4.3.4 behind NAT: such a minion gives its name on some connections.
    const id = minion.kind === "nameless" && this.#chance(0.6) ? undefined : minion.id;
    minion.connection = { name: `master/${this.#next()}`, id, buffer: minion.buffer, lastWritten: 0 };
    this.#connections.add(minion.connection);
    this.#probes.delete(minion.id);
    const link = { name: minion.connection.name, id, isAccepted: true, runsRepeats: minion.kind === "resources" };
    this.#commit({ type: "subscribe", links: [link] });
  }

  /** What has reached the minion's buffer stays there. The daemon may or may not know of the break yet. */
  #cut(minion) {
    if (minion.connection) Object.assign(minion.connection, { swallows: true, isReset: this.#chance(0.5) });
    minion.connection = undefined;
  }

  #noticeClosed() {
    for (const connection of this.#connections) {
      if (this.minions.some((minion) => minion.connection === connection)) continue;
      this.#connections.delete(connection);
      this.#probes.delete(connection.id);
      const { name, lastWritten } = connection;
      this.#commit({ type: "unsubscribe", links: [{ name, lastWritten }], at: this.now });
    }
  }

  #replaceMachine(minion) {
    this.#commit({ type: "revoke", ids: [minion.id], proxied: [] });
    this.#cut(minion);
    this.#key++;
    minion.machine++;
    this.#startProcess(minion, { isFirst: true });
  }

  #expire() {
    const refs = [...this.#record.jobs.values()].filter((job) => job.deadline <= this.now).map(({ ref }) => ref);
    this.#commit({ type: "give-up", refs, written: "no-return", proxied: [] });
  }

  #callerGivesUp({ id }) {
    const job = this.#pick([...this.#record.jobs.values()]);
    const how = this.#chance(0.5) ? { ids: [id] } : { written: "no-answer" };
    if (job) this.#commit({ type: "give-up", refs: [job.ref], proxied: [], ...how }, job.waits);
  }

  #crash({ losesPower }) {
    const { snapshot, changes, flushed } = this.#journal;
    const kept = losesPower ? flushed + Math.floor(this.random() * (changes.length - flushed)) : changes.length;
    for (const { job } of changes.splice(kept).map((text) => JSON.parse(text))) {
      if (job) this.#jobs.get(job.jid).wasLost = true;
    }
    this.#record = new this.DeliveryRecord(JSON.parse(snapshot));
    for (const text of changes) this.#record.apply(JSON.parse(text));
    for (const minion of this.minions) this.#cut(minion);
    this.#connections.clear();
    this.#probes.clear();
    this.#sequence = 0;
    this.#commit({ type: "restart", at: this.now, key: `aes${this.#key}` });
    if (losesPower) this.#commit({ type: "distrust", evenFlushed: false });
    const isOutdated = ({ id, machine }) =>
      ![undefined, `key${machine}`].includes(this.#record.minions.get(id)?.keyDigest);
    this.#commit({ type: "revoke", ids: this.minions.filter(isOutdated).map(({ id }) => id), proxied: [] });
    this.#rewriteJournal();
  }

  #rewriteJournal() {
    this.#journal = { snapshot: JSON.stringify([...this.#record.snapshot()]), changes: [], flushed: 0 };
  }

  #commit(change, flush = false, review = "now") {
    this.#journal.changes.push(JSON.stringify(change));
    if (flush) this.#journal.flushed = this.#journal.changes.length;
    const outcome = this.#record.apply(change);
    for (const { job, ids, verdict } of outcome.verdicts) {
      for (const id of ids) {
        const target = this.#jobs.get(job.jid).targets.get(id);
        this.seen[verdict.state]++;
        if (target.verdict !== "did-not-run") target.verdict = verdict.state;
        if (verdict.state === "did-not-run" && target.runs > 0)
          this.violations.push(`false "did not run": ${job.jid} on ${id}`);
      }
    }
    if (review === "now" && outcome.toReview.length > 0) this.#catchUp([...new Set(outcome.toReview)]);
    return outcome;
  }

  #sealing() {
    return { at: this.now, key: `aes${this.#key}`, exact: true, sequence: ++this.#sequence };
  }

  #connectionsOf(ids) {
    return [...this.#connections].filter(({ id }) => ids.includes(id));
  }

  #next() {
    return ++this.#counter;
  }

  #chance(probability) {
    return this.random() < probability;
  }

  #pick(items) {
    return items[Math.floor(this.random() * items.length)];
  }
}
