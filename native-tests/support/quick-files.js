// Prints the test files for `npm run test:quick`: those that start no daemon, by themselves or through a helper.
// If this misses a way to start one, the harness refuses it in a quick run, so the run cannot grow slow unnoticed.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const TESTS_DIR = fileURLToPath(new URL("..", import.meta.url));
const STARTS_DAEMON = /\.(?:start(?:Brine|Stock|Minion)|spawn)\(|\b(?:createCluster|Program|startMaster|Publisher)\b/;
const RELATIVE_IMPORT = /(?<=from ")\.[^"]+/g;

function startsDaemon(file) {
  const source = readFileSync(file, "utf8");
  const helpers = (source.match(RELATIVE_IMPORT) ?? [])
    .map((path) => join(dirname(file), path))
    .filter((path) => path.startsWith(TESTS_DIR) && path !== join(TESTS_DIR, "support/index.js"));
  return STARTS_DAEMON.test(source) || helpers.some(startsDaemon);
}

for (const file of readdirSync(TESTS_DIR, { recursive: true })) {
  if (file.endsWith(".test.js") && !startsDaemon(join(TESTS_DIR, file))) console.log(`native-tests/${file}`);
}
