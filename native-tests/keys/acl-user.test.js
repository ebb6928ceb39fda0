import { spawnSync } from "node:child_process";
import { statSync } from "node:fs";
import t from "tap";
import { NOBODY, without, withoutOtherUser } from "../health/helpers.js";
import { brineProgram, createSite, NEWEST, run, saltProgram, withoutSalt } from "../support/index.js";

const skip = withoutOtherUser() || without("setpriv");

t.test("a publisher_acl user of a master that does not run as root", { skip }, async (t) => {
  const site = await createSite(t, { user: "nobody", auto_accept: true, publisher_acl: { daemon: ["test.ping"] } });
  await site.startBrine();
  await site.startSimulated("web1", { accept: false });
  const uid = Number(spawnSync("id", ["-u", "daemon"]).stdout);
  const asUser = (groups, ...args) =>
    run(
      "setpriv",
      [`--reuid=${uid}`, `--regid=${uid}`, groups, ...brineProgram("brine"), "-c", site.configDir, ...args],
      {
        env: { BRINE_SALT_PYTHON: "none" },
      },
    );
  const inGroup = `--groups=${NOBODY}`;

  const { mode, uid: owner } = statSync(site.path("cache/.daemon_key"));
  t.same([owner, mode & 0o777], [uid, 0o600]);
  t.match(await asUser(inGroup, "web1", "test.ping", "--out=json"), { code: 0, json: { web1: true } });
  t.match(await asUser(inGroup, "web1", "test.echo", "x"), { code: 77, stdout: /^$/ });
  t.match(await asUser("--clear-groups", "web1", "test.ping"), { code: 77, stderr: /master's group/ });

  await t.test("stock salt, which also reads the job cache", { skip: withoutSalt }, async (t) => {
    const salt = [saltProgram(NEWEST, "salt"), "-c", site.configDir, "--log-file=/dev/null", "--out=json"];
    const result = await run("setpriv", [
      `--reuid=${uid}`,
      `--regid=${uid}`,
      inGroup,
      "--reset-env",
      ...salt,
      "web1",
      "test.ping",
    ]);
    t.match(result, { code: 0, json: { web1: true } });
  });
});
