// Runs before the tests. Those that need Salt skip themselves if this fails, except under CI=true.
import { installSalt } from "../harness/install-salt.js";

try {
  await installSalt();
} catch (error) {
  const required = process.env.CI === "true";
  console.error(`Salt could not be installed: ${error.message}`);
  console.error(required ? "CI=true requires it." : "The tests that need real Salt will be skipped.\n");
  process.exitCode = required ? 1 : 0;
}
