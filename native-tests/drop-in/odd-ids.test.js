import { readdirSync } from "node:fs";
import t from "tap";
import { createSite, eventually } from "../support/index.js";

const IDS = ["12345", "test minion", "web1", "web1*"];

t.test("odd ids can be enrolled, targeted by list and deleted alone, and stay text", async (t) => {
  const site = await createSite(t, { timeout: 30 });
  await site.startBrine();
  const bus = await site.listen();
  const json = async (name, ...args) => (await site.run(name, [...args, "--out=json"])).json;
  const joining = Promise.all(IDS.map((id) => site.startSimulated(id, { accept: false })));
  await eventually(() => readdirSync(site.path("pki/minions_pre")).length === IDS.length, { what: "pending keys" });
  await site.run("brine-key", ["-A", "-y"]);
  const minions = await joining;
  t.strictSame((await json("brine-key", "-L")).minions, IDS);

  for (const minion of minions) {
    // Without a comma, a space would part two ids.
    t.strictSame(await json("brine", "-L", `${minion.id},`, "test.ping"), { [minion.id]: true });
    t.equal(minion.jobs.length, 1, `${minion.id} ran no other minion's job`);
    const { jid } = minion.jobs[0];
    t.strictSame((await bus.waitFor(`salt/job/${jid}/new`)).data.minions, [minion.id]);
    t.equal((await bus.waitFor(`salt/job/${jid}/ret/${minion.id}`)).data.id, minion.id);
    t.strictSame((await json("brine-run", "jobs.list_job", jid)).Minions, [minion.id]);
  }
  t.strictSame(await json("brine-run", "manage.up"), IDS);
  t.match((await site.run("brine", ["12345", "test.ping", "--out=yaml"])).stdout, /^'12345': true/);

  // `web1*` goes first, while there is still a `web1` for it to take along.
  const left = [...IDS];
  while (left.length > 0) {
    const id = left.pop();
    await site.run("brine-key", ["-y", "-d", id.replace("*", "[*]")]);
    t.strictSame(readdirSync(site.path("pki/minions")).sort(), left, `${id} is deleted alone`);
  }
});
