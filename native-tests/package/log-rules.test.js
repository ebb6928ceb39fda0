import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { maintainerScript } from "../../scripts/package/project.js";
import { PROJECT_DIR, runOrThrow, tempDir } from "../support/index.js";

t.test("the packages give no log a second logrotate rule, and leave the site's own alone", async (t) => {
  const rules = join(tempDir(t), "logrotate.d");
  const rulesAfter = async (step) => {
    const script = maintainerScript(step)
      .replaceAll("/etc/logrotate.d", rules)
      .replaceAll("/opt/brine/conf", join(PROJECT_DIR, "packaging"));
    await runOrThrow("sh", ["-c", script]);
    return readdirSync(rules).filter((name) => name.startsWith("brine-"));
  };
  mkdirSync(rules);
  for (const [other, linked] of [
    ["/var/log/salt/master {\n}\n", ["brine-audit"]],
    ['\t"/var/log/salt/minion"\t/var/log/salt/master{\n}\n', ["brine-audit"]],
    ["/var/log/salt/*\n{\n}\n", []],
    ["# /var/log/salt/master\n/var/log/salt/*.log {\n}\n", ["brine-audit", "brine-master"]],
  ]) {
    writeFileSync(join(rules, "salt"), other);
    t.strictSame(await rulesAfter("share_log_rotation"), linked, JSON.stringify(other));
  }

  const own = join(rules, "brine-audit");
  rmSync(own);
  writeFileSync(own, "/srv/log/audit {\n}\n");
  t.strictSame(await rulesAfter("share_log_rotation"), ["brine-audit", "brine-master"]);
  t.strictSame(await rulesAfter("unlink_log_rules"), ["brine-audit"]);
  t.equal(readFileSync(own, "utf8"), "/srv/log/audit {\n}\n");
});
