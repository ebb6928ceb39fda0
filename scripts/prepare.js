// npm runs this to build dist/ after `npm ci`, before `npm pack`, and when it installs from a git URL.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";

const COMPILER = "node_modules/typescript/bin/tsc";

function node(...args) {
  execFileSync(process.execPath, args, { stdio: "inherit" });
}

// For `npm install --global <git URL>`, npm puts the build tools anywhere but in the clone that it is about to build.
if (!existsSync(COMPILER)) node(process.env.npm_execpath, "ci", "--global=false", "--include=dev", "--ignore-scripts");
node(COMPILER);
