// JetStream as members see it: streams in memory, behind connections that delay, lose and break.

const REQUEST_TIMEOUT_MS = 2000;
/** The client gives up a silent connection after this long. */
const PING_TIMEOUT_MS = 3000;

export class Nats {
  /** Without a leader, every request fails and the connections stay. */
  hasLeader = true;
  connections = new Set();
  #streams = new Map();
  #streamsMade = 0;

  constructor(timeline, random) {
    Object.assign(this, { timeline, random });
  }

  /** Gives a function that puts the data back as it is now. */
  backUp() {
    const copies = [...this.#streams].map(([kind, stream]) => [kind, { ...stream, entries: [...stream.entries] }]);
    return () => this.#restart(copies);
  }

  wipe() {
    this.#restart([]);
  }

  #restart(streams) {
    this.#streams = new Map(streams);
    for (const connection of this.connections) connection.reset();
  }

  open(kind) {
    if (!this.#streams.has(kind)) this.#streams.set(kind, { id: `s${++this.#streamsMade}`, entries: [] });
    const { id, entries } = this.#streams.get(kind);
    return { kind, name: kind, id, firstSeq: entries.findIndex(Boolean) + 1, lastSeq: entries.length };
  }

  append(kind, topic, blob, after) {
    const { entries } = this.#find(kind);
    // As in NATS 2.9, "after entry 0" is no condition.
    if (after && after !== entries.length) throw new Error("wrong last sequence");
    const replaced = kind === "journal" || kind === "feed" ? -1 : entries.findIndex((entry) => entry?.topic === topic);
    if (replaced >= 0) entries[replaced] = undefined;
    const stored = { seq: entries.length + 1, topic, blob };
    entries.push(stored);
    for (const connection of this.connections) connection.push(kind, stored);
    return stored.seq;
  }

  fetch(kind, seq) {
    const { entries } = this.#find(kind);
    for (let at = seq - 1; at < entries.length; at++) if (entries[at]) return entries[at];
    return undefined;
  }

  isIntact({ kind, id }, readUpTo) {
    const stream = this.#streams.get(kind);
    return stream?.id === id && stream.entries.length >= readUpTo;
  }

  #find(kind) {
    if (!this.#streams.has(kind)) throw new Error("stream not found");
    return this.#streams.get(kind);
  }
}

/** The `Store` of src/cluster/nats/store.ts. Like TCP it keeps order, and a cut delays messages until it breaks. */
export class Connection {
  connected = true;
  server = "simulated";
  closed = new Promise(() => {});
  reconnects = 0;
  #subscribers = new Map();
  #arrivesAt = { up: 0, down: 0 };
  /** While the network is cut, the messages that wait for it. */
  #stuck;
  #nats;
  #process;

  constructor(nats, process) {
    this.#nats = nats;
    this.#process = process;
    nats.connections.add(this);
  }

  open(kind) {
    return this.#request(() => this.#nats.open(kind));
  }

  append({ kind }, topic, blob, { timeoutMs, after }) {
    return this.#request(() => this.#nats.append(kind, topic, blob, after), timeoutMs);
  }

  fetch({ kind }, seq) {
    return this.#request(() => this.#nats.fetch(kind, seq));
  }

  isIntact(place, readUpTo) {
    return this.#request(() => this.#nats.isIntact(place, readUpTo));
  }

  subscribe({ kind }, onStored) {
    this.#send("up", () => this.#subscribers.set(kind, onStored), { survivesReset: true });
  }

  async close() {
    this.#nats.connections.delete(this);
  }

  push(kind, stored) {
    const onStored = this.#subscribers.get(kind);
    if (onStored && this.#nats.random() > 0.01) this.#send("down", () => this.#process.input(() => onStored(stored)));
  }

  cut() {
    if (this.#stuck) return;
    const stuck = [];
    this.#stuck = stuck;
    this.#process.after(PING_TIMEOUT_MS, () => {
      if (this.#stuck !== stuck) return;
      this.connected = false;
      this.reset();
    });
  }

  heal() {
    const stuck = this.#stuck ?? [];
    this.#stuck = undefined;
    this.connected = true;
    for (const [direction, arrive] of stuck) this.#send(direction, arrive);
  }

  /** What was on its way is lost. */
  reset() {
    this.reconnects += 1;
  }

  #send(direction, deliver, { survivesReset = false } = {}) {
    const { timeline, random } = this.#nats;
    const { reconnects } = this;
    const arrive = () => (survivesReset || reconnects === this.reconnects) && deliver();
    if (this.#stuck) return void ((this.connected || survivesReset) && this.#stuck.push([direction, arrive]));
    const delayMs = random() < 0.005 ? random() * 1500 : 1 + random() * 10;
    this.#arrivesAt[direction] = Math.max(this.#arrivesAt[direction], timeline.now + delayMs);
    timeline.at(this.#arrivesAt[direction], arrive);
  }

  #request(serve, timeoutMs = REQUEST_TIMEOUT_MS) {
    return new Promise((resolve, reject) => {
      const cancelTimeout = this.#process.after(timeoutMs, () => reject("timeout"));
      const reply = (settle, value) =>
        this.#send("down", () =>
          this.#process.input(() => {
            cancelTimeout();
            settle(value);
          }),
        );
      this.#send("up", () => {
        if (!this.#nats.hasLeader) return reply(reject, "no responders");
        try {
          reply(resolve, serve());
        } catch (error) {
          reply(reject, error);
        }
      });
    });
  }
}
