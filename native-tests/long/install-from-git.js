import { rmSync } from "node:fs";
import t from "tap";
import { copyOfSource, manifest, npm, runsMainJob } from "../package/npm-install.js";
import { runOrThrow, tempDir } from "../support/index.js";

t.test("installed from a git URL", async (t) => {
  const [source, prefix] = [copyOfSource(t), tempDir(t)];
  const identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"];
  for (const args of [["init"], ["add", "."], [...identity, "commit", "-m", "Source"]]) {
    await runOrThrow("git", args, { cwd: source });
  }
  await npm(["pack", `git+file://${source}`], prefix);
  await npm(["install", "--global", "--prefix", prefix, `./brine-${manifest.version}.tgz`], prefix);
  rmSync(source, { recursive: true });
  await runsMainJob(t, prefix);
});
