// What one member's copy of the delivery record makes of cases that the simulation does not reach.
import t from "tap";
import { upToDate } from "../../dist/cluster/delivery/entries.js";
import { OwnLinks } from "../../dist/cluster/delivery/links.js";
import { Replica } from "../../dist/cluster/delivery/replica.js";
import { fromBytes, toBytes } from "../../dist/cluster/nats/messages.js";

function start(from = "nothing") {
  const [written, verdicts] = [[], []];
  const replica = new Replica(from, (_change, outcome) => {
    written.push(...outcome.late, ...outcome.again);
    verdicts.push(...outcome.verdicts.map(({ ids, verdict }) => `${ids}: ${verdict.state}`));
  });
  const apply = (...entries) => entries.map((entry) => replica.apply(entry, { key: "k" }, { boot: "m1", seq: 1 }));
  return { replica, apply, written, verdicts };
}

const job = (more) => ({
  type: "job",
  job: { ref: "j", jid: "j", load: "", deadline: 1e15, minions: ["web1"], relays: [], resources: [], ...more },
});
const subscribe = (name, id) => ({ type: "subscribe", links: [{ name, id, isAccepted: true }] });

t.test("a member that starts from a checkpoint refuses a second retry", async (t) => {
  const retry = (...ids) => ({ type: "retry", tries: ids.map((id) => [id, "j"]) });
  const { replica, apply } = start();
  t.strictSame(apply(retry("web1"), retry("web2", "web1")), [true, false]);
  const later = start(fromBytes(toBytes(replica.checkpoint())));
  t.strictSame(later.apply(retry("web1"), retry("web2")), [false, true]);
});

t.test("a job is not sent again after a member of Brine 0.1 has run", async (t) => {
  const catchUp = [
    { type: "prove", ids: ["web1"] },
    { type: "catch-up", ids: ["web1"], overdue: [] },
  ];
  for (const hasRun of [false, true]) {
    const { replica, apply, written } = start();
    apply(job({ waits: true }), subscribe("m1/1", "web1"), ...catchUp);
    if (hasRun) replica.noteOlderMember();
    apply(subscribe("m1/2", "web1"), ...catchUp);
    t.equal(written.length, hasRun ? 1 : 2);
  }
});

t.test("a link that had a wrong name keeps every member from saying 'did not run'", async (t) => {
  const { apply, verdicts } = start();
  apply(subscribe("m1/1", "web2"), job(), { type: "broadcast", ref: "j" });
  const links = new OwnLinks({ has: () => true }).noteClosed([{ name: "m1/1", wasMisnamed: true }]);
  apply({ type: "unsubscribe", links, at: 0 }, { type: "give-up", refs: ["j"], proxied: [], written: "no-return" });
  t.strictSame(verdicts, ["web1: uncertain"]);
});

t.test("a late sign-in or removal of an old key leaves the jobs of the new one waiting", async (t) => {
  const keys = { accepted: () => ({ digest: "new key" }) };
  for (const late of [
    { type: "sign-in", id: "web1", keyDigest: "old" },
    { type: "revoke", ids: ["web1"], proxied: [] },
  ]) {
    const { replica, apply, verdicts } = start();
    apply(job({ waits: true, keyDigests: [["web1", "new"]] }));
    apply(upToDate(late, replica.record, keys));
    t.strictSame(verdicts, []);
    apply(upToDate(late, replica.record, { accepted() {} }));
    t.strictSame(verdicts, ["web1: did-not-run"], "it counts if no key has followed");
  }
});
