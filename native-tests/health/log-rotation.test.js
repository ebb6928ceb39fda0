import {
  chmodSync,
  chownSync,
  existsSync,
  readFileSync,
  renameSync,
  rmSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { dirname } from "node:path";
import t from "tap";
import { createSite } from "../support/index.js";
import { NOBODY, withoutOtherUser } from "./helpers.js";

async function startLogging(t, options) {
  const site = await createSite(t, { log_level: "warning", ...options });
  const master = await site.startBrine();
  const file = site.path("var/log/salt/master");
  /** Has the master log one line, and gives the messages that are then in `path`. */
  const logged = async (path = file) => {
    await site.run("brine-master", ["resume"]);
    const lines = existsSync(path) ? readFileSync(path, "utf8").split("\n").filter(Boolean) : [];
    return lines.map((line) => JSON.parse(line).msg);
  };
  return { master, file, logged };
}

for (const user of [undefined, "nobody"]) {
  const skip = user && withoutOtherUser();
  t.test(`the log follows rotation with no signal, as ${user ?? "its starter"}`, { skip }, async (t) => {
    const { file, logged } = await startLogging(t, user && { user });
    renameSync(file, `${file}.1`);
    writeFileSync(file, "");
    if (user) chownSync(file, NOBODY, NOBODY);
    t.strictSame(await logged(), ["resumed"], "rename and create, which is Salt's rule");
    renameSync(file, `${file}.2`);
    t.strictSame(await logged(), ["resumed"], "rename alone");
    truncateSync(file);
    t.strictSame(await logged(), ["resumed"], "copytruncate");
    rmSync(file);
    t.strictSame(await logged(), ["resumed"], "removal");
  });
}

t.test("the old file takes the lines until the new one can be written", { skip: withoutOtherUser() }, async (t) => {
  const { master, file, logged } = await startLogging(t, { user: "nobody" });
  chmodSync(dirname(file), 0o555);
  renameSync(file, `${file}.1`);
  await logged();
  t.equal((await logged(`${file}.1`)).filter((message) => message === "resumed").length, 2);
  await master.waitForLog(/cannot write to log_file .*EACCES/);
  t.equal(master.log.filter(({ msg }) => /cannot write/.test(msg)).length, 1);
  chmodSync(dirname(file), 0o755);
  t.strictSame(await logged(), ["resumed"]);
});
