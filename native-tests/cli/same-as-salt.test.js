// The same command lines through Salt's programs and Brine's, on one Brine master with real minions.
import t from "tap";
import { createSite, NEWEST, newKeyPair, withoutSalt } from "../support/index.js";

const STATES = `
fine: test.succeed_without_changes
changed:
  test.succeed_with_changes:
    - name: another name
broken: test.fail_without_changes
`;

/** What differs between any two runs: job ids, times, and which minion answers first. */
function steady(text, { anyOrder }) {
  const masked = text
    .replace(/\d{20}/g, "JID")
    .replace(/\d\d:\d\d:\d\d\.\d+/g, "TIME")
    .replace(/ +[\d.]+ m?s$/gm, " DURATION");
  return anyOrder
    ? masked
        .split(/^(?=\S)/m)
        .map((block) => block.trimEnd())
        .sort()
    : masked;
}

const JOBS = [
  {
    args: ["-L", "web1,db1", "test.arg_repr", "1.10", "0644", "yes", "a: b", "[1, two]", "k={a: 1.0}"],
    anyOrder: true,
  },
  { args: ["-C", "*1 and not E@d", "test.ping,test.echo", ",hi", "--out", "json", "--out-ind=-1"] },
  { args: ["-N", "databases", "test.arg_repr", "n=007", "--no-parse=n", "--show-jid", "--out=txt"] },
  { args: ["web1", "state.apply", "demo"], code: 1 },
  { args: ["db1", "state.apply", "demo", "--state-output=mixed", "--state-verbose=False", "--static"] },
  { args: ["-E", "web", "cmd.run", "echo out; exit 3", "-v", "--summary"], code: 1 },
  { args: ["-L", "down1,nobody", "test.ping", "-t1", "--summary"], code: 1 },
  { args: ["nobody", "test.ping"], code: 2 },
  { args: ["-L", "web1,db1", "test.retcode", "42", "-b", "50%"], code: 42, anyOrder: true },
  { args: ["web1", "test.false", "--async"] },
  { args: ["web1", "test.ping", "--subset=1", "--out=raw"] },
  { args: ["web*", "--preview-target"] },
  { args: ["web1", "-d", "test.ping"] },
];

t.test("brine and brine-run answer as salt and salt-run do", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, {
    timeout: 90,
    gather_job_timeout: 1,
    nodegroups: { databases: "db*" },
    external_auth: { sharedsecret: { ada: ["test.ping"] } },
    sharedsecret: "open sesame",
  });
  site.write("files/demo.sls", STATES);
  await site.startBrine({ salt: NEWEST });
  const grains = { role: "web", shape: { sides: [3, 4.5], label: "yes", note: "two\nlines" } };
  await Promise.all([site.startMinion("web1", { grains }), site.startMinion("db1", { release: "3006" })]);

  async function compare(name, { args, code = 0, anyOrder = false }) {
    const stock = await site.runStock(NEWEST, name.replace("brine", "salt"), args);
    const ours = await site.run(name, args);
    const outcome = (result) => ({
      stdout: steady(result.stdout, { anyOrder }),
      errors: result.stderr.match(/^ERROR: .*/gm),
      code: result.code,
    });
    t.strictSame(outcome(ours), { ...outcome(stock), code }, `${name} ${args.join(" ")}`, { stderr: ours.stderr });
    t.equal(stock.code, code, "Salt's status is the one expected");
    return ours;
  }

  // These two would wait for the minion that is down: it has no cached grains to rule it out.
  await compare("brine", { args: ["-G", "role:WEB", "grains.get", "shape", "--out=yaml"] });
  await compare("brine-run", { args: ["manage.versions"] });
  site.acceptKey("down1", (await newKeyPair()).publicKey);
  for (const job of JOBS) await compare("brine", job);

  const { stdout } = await site.run("brine", ["web1", "state.apply", "demo", "--show-jid", "--metadata={ticket: 7}"]);
  const [jid] = stdout.match(/\d{20}/);
  const lookedUp = await compare("brine-run", { args: ["jobs.lookup_jid", jid] });
  t.equal(lookedUp.stdout, stdout.replace(/.*\n/, ""), "a job that is looked up reads as it did when it ran");
  await compare("brine-run", { args: ["jobs.list_job", jid, "--out=json"] });
  const listed = await compare("brine-run", { args: ["jobs.list_jobs", "search_metadata={ticket: 7}"] });
  t.match(listed.stdout, jid);
  await compare("brine-run", { args: ["manage.status", "tgt=down*", "timeout=1"] });

  const asAda = (args, input) =>
    site.run("brine", ["web1", "-a", "sharedsecret", ...args], {
      input,
      env: { HOME: site.dir, XDG_CONFIG_HOME: site.dir },
    });
  t.match(await asAda(["test.ping"], "ada\nwrong\n"), { code: 77 }, "a wrong password is refused");
  t.match(await asAda(["test.ping", "-T"], "ada\nopen sesame\n"), { code: 0, stdout: /True/ }, "the right one is not");
  t.match(await asAda(["test.ping"]), { code: 0, stdout: /True/ }, "the token serves next time");
  t.match(await asAda(["test.true"]), { code: 77, stderr: /Authorization error/ }, "with that user's rights only");
});
