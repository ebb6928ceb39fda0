#!/usr/bin/env node
import { runCommand } from "../cli/exit.js";
import { main } from "../cli/fleet/main.js";

await runCommand("brine-fleet", main);
