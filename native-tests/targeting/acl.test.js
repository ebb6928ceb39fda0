import fc from "fast-check";
import t from "tap";
import { Permissions } from "../../dist/acl/permissions.js";
import { PublisherAcl } from "../../dist/acl/publisher.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { runPython, withoutSalt } from "../support/index.js";
import { assertAgree, oneOf, RUNS, sample } from "./cases.js";
import { createFleet, saltChecker } from "./fleet.js";

const asValue = (plain) => unpack(pack(plain));
const few = (arbitrary, maxLength = 2) => fc.array(arbitrary, { maxLength });
const entry = (key, value) => fc.tuple(key, value).map((pair) => Object.fromEntries([pair]));

function createRules(t, options) {
  const fleet = createFleet(t, { options });
  const permissions = new Permissions(fleet);
  const allows = (entries, fun, arg, target, type = "glob") =>
    permissions.allowUser(asValue(entries), {
      fun,
      arg: asValue(arg),
      minions: fleet.targets.resolve(target, type).minions,
    });
  return { ...fleet, permissions, allows, acl: new PublisherAcl(fleet.config, permissions) };
}

t.test("permission lists allow what Salt's allow", { skip: withoutSalt }, async (t) => {
  const rules = createRules(t);
  const functions = oneOf("test.ping", "test.*", ".*", "cmd", "cmd\\.run$", "ping", "*", "@runner", 5);
  const value = oneOf(null, "a", "a$", ".*", "1", 1, "True", "\\[");
  const limits = fc.record({ args: few(value), kwargs: entry(oneOf("k", "j"), value) }, { requiredKeys: [] });
  const condition = fc.oneof(functions, entry(functions, fc.oneof(limits, few(limits))));
  const targets = oneOf("*", "web*", "web1", "G@os:Ubuntu", "N@pair", "not db*", "L@web1,web2", "@wheel", "web1 and");
  const entries = few(
    fc.oneof(functions, { weight: 5, arbitrary: entry(targets, fc.oneof(condition, few(condition))) }),
    3,
  );
  const given = oneOf("a", "ab", "b", 1, true, ["a"]);
  const kwargs = entry(oneOf("k", "j"), given).map((named) => [{ ...named, __kwarg__: true }]);
  const arg = fc.tuple(few(given), fc.oneof(oneOf([]), kwargs)).map((parts) => parts.flat());
  const fun = oneOf("test.ping", "test.arg", "cmd.run", "cmd.run_all", "saltutil.find_job");
  const target = oneOf(["*"], ["web*"], ["web1"], ["ghost"], ["web1,db1", "list"], ["os:Ubuntu", "grain"]);
  const cases = sample(
    fc.tuple(entries, fun, arg, target).map(([list, fun, arg, target]) => [list, fun, arg, ...target]),
  ).filter(([list, fun]) => list.length > 0 || fun !== "saltutil.find_job");
  const source = `${saltChecker(rules)}
def run(case): return bool(checker.auth_check(*case, whitelist=["saltutil.find_job"]))`;
  const theirs = await runPython("3008", source, cases);
  assertAgree(
    t,
    cases,
    cases.map((each) => rules.allows(...each)),
    theirs,
  );
  const allowed = theirs.filter(Boolean).length;
  t.ok(allowed > RUNS / 4 && allowed < RUNS * 0.75, "both answers are common");
});

t.test("user names and the blacklist match as in Salt", { skip: withoutSalt }, async (t) => {
  const { config, permissions } = createRules(t);
  const pattern = oneOf("ann", "a*", "an", "a.n", "^(?!sudo_).*$", "bob|an", "*", "cmd.*", "cmd", "[", "test\\..+");
  const name = oneOf("ann", "anna", "bob", "bobby", "sudo_ann", "cmd.run", "test.ping");
  const cases = sample(fc.tuple(few(pattern), few(pattern), name, fc.oneof(name, few(name))));
  const source = `
import salt.acl, salt.utils.master
def run(case):
    users, modules, user, fun = case
    acl = salt.acl.PublisherACL({"users": users, "modules": modules})
    entries = salt.utils.master.get_values_of_matching_keys({key: [key] for key in users}, user)
    return [acl.user_is_blacklisted(user) or acl.cmd_is_blacklisted(fun), entries]`;
  const ours = cases.map(([users, modules, user, fun]) => {
    const publisher_acl = new Map(users.map((key) => [key, [key]]));
    const salt = { ...config.salt, publisher_acl, publisher_acl_blacklist: asValue({ users, modules }) };
    const acl = new PublisherAcl({ ...config, salt }, permissions);
    return [acl.isBlacklisted(user, fun), acl.entriesOf(user)];
  });
  assertAgree(t, cases, ours, await runPython("3008", source, cases));
});

t.test("one allowed function does not carry the others of a job", async (t) => {
  const { allows } = createRules(t);
  t.ok(allows(["test.*"], ["test.ping", "test.arg"], [[], []], "*"));
  t.notOk(allows(["test.*"], ["test.ping", "cmd.run"], [[], ["id"]], "*"));
  t.notOk(allows(["test.*"], ["saltutil.find_job", "cmd.run"], [[], ["id"]], "*"));
  t.notOk(allows([".*"], [], [], "*"));
});

t.test("a user whose last permission was taken away cannot ask for running jobs either", async (t) => {
  const { allows } = createRules(t);
  t.ok(allows(["test.ping"], "saltutil.find_job", ["1"], "*"));
  t.notOk(allows([], "saltutil.find_job", ["1"], "*"));
});

t.test("above syndics, a target that selects nobody is not within a narrower permission", async (t) => {
  const { allows } = createRules(t, { order_masters: true });
  t.notOk(allows([{ "web*": [".*"] }], "cmd.run", [], "below-a-syndic"));
  t.ok(allows([{ "*": [".*"] }], "cmd.run", [], "below-a-syndic"));
});

t.test("a pattern that cannot be matched allows nothing, blocks in the blacklist, and is logged", async (t) => {
  const { allows, acl, warnings } = createRules(t, { publisher_acl_blacklist: { modules: ["(?>cmd).*"] } });
  t.notOk(allows(["(?>test).*"], "test.ping", [], "*"));
  t.ok(acl.isBlacklisted("root", "test.ping"));
  t.match(warnings, [{ code: "PATTERN_UNSUPPORTED", reason: /atomic group/ }]);
});

t.test("rights follow from the key, and sudo narrows them only under sudo_acl", async (t) => {
  const publisher_acl = { ann: ["test.*"], "b*": ["cmd.*"] };
  const [roots, anns] = [
    { owner: "root", isMasters: true },
    { owner: "ann", isMasters: false },
  ];
  const { acl } = createRules(t, { publisher_acl });
  t.strictSame(acl.rightsOf(anns, "ann"), ["test.*"]);
  for (const claim of ["root", "bob", "sudo_bob"]) t.equal(acl.rightsOf(anns, claim), undefined, `ann is not ${claim}`);
  t.equal(acl.rightsOf(roots, "sudo_ann"), "all");
  const strict = createRules(t, { publisher_acl, sudo_acl: true }).acl;
  t.strictSame(strict.rightsOf(roots, "sudo_bob"), ["cmd.*"]);
  t.equal(strict.rightsOf(roots, "sudo_eve"), undefined);
  t.equal(strict.rightsOf(roots, "root"), "all");
});
