#!/usr/bin/env node
import { runCommand } from "../cli/exit.js";
import { main } from "../cli/run/main.js";

await runCommand("brine-run", main);
