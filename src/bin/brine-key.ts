#!/usr/bin/env node
import { runCommand } from "../cli/exit.js";
import { main } from "../cli/key/main.js";

await runCommand("brine-key", main);
