import { rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { nkeys } from "@nats-io/transport-node";
import t from "tap";
import { createCluster } from "../../harness/cluster.js";
import { eventually, PROJECT_DIR, run } from "../support/index.js";
import { notReady, sendReturn, storedReturn, withoutNats } from "./helpers.js";

const NO_USER = { user: undefined, password: undefined };
const UNLIMITED = { subs: -1, data: -1, payload: -1 };

/** Puts other text in place of the shipped user and password. */
const loggingInBy = (text) => (common) =>
  common.replace("include nats-secrets.conf", "").replace(/^authorization \{[^}]*\}/m, text);

function jwt(issuer, subject, nats) {
  const encoded = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const claims = {
    jti: "test",
    iat: 1,
    iss: issuer.getPublicKey(),
    sub: subject.getPublicKey(),
    nats: { ...nats, version: 2 },
  };
  const signed = `${encoded({ typ: "JWT", alg: "ed25519-nkey" })}.${encoded(claims)}`;
  return `${signed}.${Buffer.from(issuer.sign(Buffer.from(signed))).toString("base64url")}`;
}

/** A `.creds` file for a user who may use only the subjects that docs/cluster.md lists. */
function credentials(account) {
  const user = nkeys.createUser();
  const subjects = { allow: ["brine.>", "$JS.API.STREAM.>", "_INBOX.>"] };
  const block = (name, text) => `-----BEGIN ${name}-----\n${text}\n------END ${name}------\n\n`;
  return (
    block("NATS USER JWT", jwt(account, user, { type: "user", pub: subjects, sub: subjects, ...UNLIMITED })) +
    block("USER NKEY SEED", Buffer.from(user.getSeed()))
  );
}

/** A member with the `right` settings shares a return, and one with the `wrong` ones is refused. */
async function checkLogIn(t, cluster, right, wrong) {
  const site = await cluster.addMember({ cluster: { ...NO_USER, ...right } });
  await site.startBrine();
  await sendReturn(await site.startSimulated("web1", { subscribe: false }), "job");
  t.ok(storedReturn(site, "job", "web1"));
  t.ok(await eventually(async () => (await site.metric("brine_cluster_outbox_bytes")) === 0));
  const refused = await cluster.addMember({ cluster: { ...NO_USER, ...wrong } });
  t.match(await refused.run("brine-master"), { code: 1, stderr: /CLUSTER_LOGIN_REFUSED/ });
}

t.test("a member logs in with a token", { skip: withoutNats }, async (t) => {
  const cluster = await createCluster(t);
  await cluster.startNats(1, "", loggingInBy('authorization { token: "right" }'));
  await checkLogIn(t, cluster, { token: "right" }, { token: "wrong" });
});

t.test("a member logs in with a .creds file", { skip: withoutNats }, async (t) => {
  const cluster = await createCluster(t);
  const [operator, system, account] = [nkeys.createOperator(), nkeys.createAccount(), nkeys.createAccount()];
  const limits = { ...UNLIMITED, conn: -1, imports: -1, exports: -1, wildcards: true };
  const storage = { mem_storage: -1, disk_storage: -1, streams: -1, consumer: -1 };
  const config = `
    operator: "${jwt(operator, operator, { type: "operator" })}"
    system_account: ${system.getPublicKey()}
    resolver: MEMORY
    resolver_preload {
      ${system.getPublicKey()}: "${jwt(operator, system, { type: "account", limits })}"
      ${account.getPublicKey()}: "${jwt(operator, account, { type: "account", limits: { ...limits, ...storage } })}"
    }`;
  await cluster.startNats(1, "", loggingInBy(config));
  const file = (name, its) => ({ credentials_file: cluster.front.write(name, credentials(its)) });
  await checkLogIn(t, cluster, file("right.creds", account), file("wrong.creds", nkeys.createAccount()));
});

t.test("a max_payload that is too small for the keys is named", { skip: withoutNats }, async (t) => {
  const cluster = await createCluster(t);
  await cluster.startNats(1, "max_payload: 16KB\n");
  const site = await cluster.addMember();
  await site.startBrine({ wait: false });
  t.match(await notReady(site, /max_payload/), "16384 bytes");
});

t.test("the shipped config lets no server join without the route's password", { skip: withoutNats }, async (t) => {
  const cluster = await createCluster(t);
  await cluster.startNats(3);
  const [first, , third] = cluster.nats;
  const secrets = cluster.front.path("nats/nats-secrets.conf");
  t.equal(statSync(secrets).mode & 0o777, 0o600);
  const makeSecrets = () =>
    run("sh", [join(PROJECT_DIR, "conf/cluster/make-nats-secrets"), ...cluster.nats.map(({ route }) => route)], {
      cwd: cluster.front.path("nats"),
      env: { NATS_PASSWORD: 'a "quoted" \\ $password' },
    });
  t.not((await makeSecrets()).code, 0, "the passwords are never overwritten");
  await first.program.waitForOutput(/metadata leader/);

  await third.program.kill();
  rmSync(secrets);
  t.has(await makeSecrets(), { code: 0 });
  await third.start();
  t.ok(await first.program.waitForOutput(/authentication error/i));
});
