// What the two generators have in common: the calls from fleet.js, and the record of their minions' jobs and faults.
export const minions = [];
const errors = [];
/** For each jid: when each minion received it, and how long each return took to be acknowledged. */
const jobs = new Map();

function jobRecord(jid) {
  if (!jobs.has(jid)) jobs.set(jid, { receivedAt: new Map(), latenciesMs: [] });
  return jobs.get(jid);
}

export const onJob = (id, jid) => jobRecord(jid).receivedAt.set(id, performance.now());
export const onError = (id, error) => errors.push(`${id}: ${error.message}`);

export function onReturned(id, jid) {
  const { receivedAt, latenciesMs } = jobRecord(jid);
  latenciesMs.push(performance.now() - receivedAt.get(id));
}

/** Does `work` for some minions, `atOnce` at a time, and gives the time that each took. */
export async function timeEach(work, { share = 1, first = 0, count, atOnce = minions.length } = {}) {
  const queue = [...minions.slice(first, first + (count ?? Math.ceil(minions.length * share))).entries()].reverse();
  const latenciesMs = [];
  const takeFromQueue = async () => {
    while (queue.length > 0) {
      const [index, minion] = queue.pop();
      const startedAt = performance.now();
      await work(minion, index);
      latenciesMs.push(performance.now() - startedAt);
    }
  };
  await Promise.all(Array.from({ length: atOnce }, takeFromQueue));
  return latenciesMs;
}

const COMMON_COMMANDS = {
  unacknowledged: ({ jid }) => jobRecord(jid).receivedAt.size - jobRecord(jid).latenciesMs.length,

  takeLatencies({ jid }) {
    const { latenciesMs } = jobRecord(jid);
    jobs.delete(jid);
    return latenciesMs;
  },

  errors: () => errors,
};

export function serve(ownCommands) {
  const commands = { ...COMMON_COMMANDS, ...ownCommands };
  process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
  process.on("message", async ({ call, command, args }) => {
    try {
      process.send({ call, result: await commands[command](args) });
    } catch (error) {
      process.send({ call, error });
    }
  });
}
