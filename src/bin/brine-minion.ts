#!/usr/bin/env node
import { main } from "../minion/command.js";

await main();
