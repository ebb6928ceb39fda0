import { cpSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { PROJECT_DIR, tempDir } from "../support/index.js";
import { copyOfSource, manifest, npm, runsMainJob } from "./npm-install.js";

t.test("installed from the tarball of npm pack", async (t) => {
  const [source, prefix] = [copyOfSource(t), tempDir(t)];
  symlinkSync(join(PROJECT_DIR, "node_modules"), join(source, "node_modules"));
  // With the build at hand the compiler has nothing to do. The install from a git URL starts without it.
  cpSync(join(PROJECT_DIR, "dist"), join(source, "dist"), { recursive: true });
  await npm(["pack"], source);
  await npm(["install", "--global", "--prefix", prefix, `./brine-${manifest.version}.tgz`], source);
  rmSync(source, { recursive: true });
  await runsMainJob(t, prefix);
});
