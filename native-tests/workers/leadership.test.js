import { readFileSync, rmSync } from "node:fs";
import t from "tap";
import { clusterStatus, enrol, smallCluster, startAll, withoutNats } from "../cluster/helpers.js";
import { eventually, NEWEST, withoutSalt } from "../support/index.js";

/** Notes the event and the member that reacted, slowly for as long as `<ledger>.slow` exists. */
const REACTION = `#!py
import os, time
def run():
    if os.path.exists(data["ledger"] + ".slow"):
        time.sleep(0.5)
    with open(data["ledger"], "a") as file:
        print(tag, __opts__["root_dir"], file=file)
    return {}
`;

t.test("a member that gives up the leadership finishes its events", { skip: withoutNats || withoutSalt }, async (t) => {
  const cluster = await smallCluster(t, 0);
  const [ledger, slow] = ["ledger", "ledger.slow"].map((name) => cluster.front.write(name, ""));
  const options = { reactor: [{ "note/*": [cluster.front.write("note.sls", REACTION)] }] };
  const members = [await cluster.addMember(options), await cluster.addMember(options)];
  await startAll(cluster, { salt: NEWEST });
  const leader = async () => (await clusterStatus(members[0])).members.findIndex(({ duty }) => duty);
  const first = await leader();
  const [holder, other] = [members[first], members[1 - first]];
  const minion = await enrol(other, "web1");
  const fire = (tags) => minion.ask({ cmd: "_minion_event", events: tags.map((tag) => ({ tag, data: { ledger } })) });
  const lines = () => readFileSync(ledger, "utf8").split("\n").slice(0, -1);
  const reactorOf = async () => (await holder.run("brine-master", ["status", "--json"])).json.salt_workers.services.pid;

  const tags = Array.from({ length: 300 }, (_, n) => `note/${n}`);
  await fire(tags);
  await eventually(() => lines().length > 0);
  const before = await reactorOf();
  await holder.run("brine-master", ["drain"]);
  await eventually(async () => (await leader()) === 1 - first);
  await fire(["note/later"]);
  await eventually(async () => (await reactorOf()) !== before);
  rmSync(slow);

  await eventually(() => lines().length > tags.length);
  await eventually(async () => (await reactorOf()) === undefined, { what: "the old member's reactor to end" });
  t.same(lines().sort(), [...tags.map((tag) => `${tag} ${holder.dir}`), `note/later ${other.dir}`].sort());
  t.equal(await holder.metric("brine_service_events_lost_total"), 0);
});
