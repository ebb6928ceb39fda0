#!/usr/bin/env node
import { runCommand } from "../cli/exit.js";
import { main } from "../cli/job/main.js";

await runCommand("brine", main);
