/** The part of `PublishPort` that a member uses, with the minions of fleet.js as its subscribers. */
export class Port {
  #subscribers = new Set();
  #connections = 0;
  #stalledUntil = 0;
  #queue = [];
  #host;
  #process;

  constructor(host, process) {
    this.#host = host;
    this.#process = process;
  }

  get subscriberCount() {
    return this.#subscribers.size;
  }

  has(id) {
    return [...this.#subscribers].some((each) => each.id === id);
  }

  open(minion) {
    const { jobs } = this.#host;
    const subscriber = { connection: ++this.#connections, id: minion.id, closed: false, minion, port: this, jobs };
    const describe = ({ connection, id }) => ({ name: `${jobs.owner}/${connection}`, id, isAccepted: true });
    this.#subscribers.add(subscriber);
    this.#process.input(() => jobs.admit([subscriber], describe));
    return subscriber;
  }

  close(subscriber) {
    if (!this.#subscribers.delete(subscriber)) return;
    const { jobs, connection } = subscriber;
    this.#process.input(() => {
      subscriber.closed = true;
      void jobs.commit({ type: "unsubscribe", links: [{ name: `${jobs.owner}/${connection}` }] });
    });
  }

  async dropSubscribers() {
    for (const { minion } of [...this.#subscribers]) minion.drop(0);
  }

  admit({ subscribers }) {
    for (const subscriber of subscribers) subscriber.admittedAfter = 0;
  }

  stall(ms) {
    this.#stalledUntil = Math.max(this.#stalledUntil, this.#process.now() + ms);
  }

  submit({ seal, beforeWrite, to }) {
    return new Promise((resolve) => {
      this.#queue.push(() => {
        const message = seal();
        if (!beforeWrite()) return resolve({ sent: false, reason: "withdrawn" });
        this.#host.world.fleet.noteLeft(this.#host, message.jid, to === undefined);
        const receivers = to ?? [...this.#subscribers].filter(({ admittedAfter }) => admittedAfter !== undefined);
        for (const each of receivers) if (this.#subscribers.has(each)) each.minion.receive(message);
        resolve({ sent: true });
      });
      this.#process.after(2 + Math.max(0, this.#stalledUntil - this.#process.now()), () => this.#queue.shift()());
    });
  }
}
