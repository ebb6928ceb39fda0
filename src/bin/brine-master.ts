#!/usr/bin/env node
import { main } from "../cli/master/main.js";

await main(process.argv);
