// Simulated time: one queue of events, and the clock and the share of that queue that each process has.

export class Timeline {
  now = 0;
  /** The latest event comes first, so that the next is popped. */
  #events = [];

  /** Events of the same moment run in the order in which they were added. */
  at(time, run) {
    const event = { time, run };
    const events = this.#events;
    let [low, high] = [0, events.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (events[middle].time > time) low = middle + 1;
      else high = middle;
    }
    events.splice(low, 0, event);
    return event;
  }

  /** Runs the events of the next `ms`. After each, once all promises have settled, it calls `check`. */
  pass(ms, check) {
    return new Promise((resolve, reject) => {
      let isOver = false;
      this.at(this.now + ms, () => {
        isOver = true;
      });
      // Node runs a tick that a microtask has queued only when no microtask is left.
      const later = () => process.nextTick(step);
      const step = () => {
        try {
          check();
          if (isOver) return resolve();
          let event = this.#events.pop();
          while (!event.run) event = this.#events.pop();
          this.now = event.time;
          event.run();
          void Promise.resolve().then(later);
        } catch (error) {
          reject(error);
        }
      };
      void Promise.resolve().then(later);
    });
  }
}

/** One run of one program. It is the `Clock` of src/util/clock.ts. */
export class Process {
  killed = false;
  /** While it is paused, what it will find when it resumes. */
  #backlog;
  #timeline;
  #host;

  /** `host.rate` is the speed of its clock, and `host.wallOffset` how far that is set off. */
  constructor(timeline, host) {
    this.#timeline = timeline;
    this.#host = host;
  }

  get running() {
    return !this.killed && !this.#backlog;
  }

  now() {
    return this.#timeline.now * this.#host.rate;
  }

  wall() {
    return this.#host.wall();
  }

  after(ms, run) {
    let isCancelled = false;
    const fire = () => isCancelled || run();
    const event = this.#timeline.at(this.#timeline.now + ms / this.#host.rate, () => this.#run("timers", fire));
    return () => {
      isCancelled = true;
      event.run = undefined;
    };
  }

  nextTurn() {
    return new Promise((resolve) => this.after(0, resolve));
  }

  /** Something from outside arrives. */
  input(run) {
    this.#run("inputs", run);
  }

  pause() {
    this.#backlog ??= { timers: [], inputs: [] };
  }

  /** A process may have been stopped just before its timers, or just before its sockets. */
  resume(timersFirst) {
    const { timers = [], inputs = [] } = this.#backlog ?? {};
    this.#backlog = undefined;
    const queue = (kind, runs) => runs.map((run) => [kind, run]);
    const both = [queue("timers", timers), queue("inputs", inputs)];
    for (const [kind, run] of (timersFirst ? both : both.reverse()).flat()) {
      this.#timeline.at(this.#timeline.now, () => this.#run(kind, run));
    }
  }

  #run(kind, run) {
    if (this.running) run();
    else this.#backlog?.[kind].push(run);
  }

  kill() {
    this.killed = true;
    this.#backlog = undefined;
  }
}
