import { existsSync, readFileSync } from "node:fs";
import { eventually } from "../support/index.js";
import { rootKey } from "../workers/helpers.js";

/** `gate.wait` notes that it has begun, waits for a file, pings a minion, and notes that it has ended. */
const GATE = `
import os, time
import salt.client

def _note(line):
    with open(os.path.join(__opts__["root_dir"], "ledger"), "a") as file:
        print(line, file=file)

def wait(name):
    _note(f"begun {name}")
    while not os.path.exists(os.path.join(__opts__["root_dir"], f"open-{name}")):
        time.sleep(0.05)
    client = salt.client.get_local_client(__opts__["conf_file"])
    _note(f"ended {name} {client.cmd('web1', 'test.ping', timeout=60)}")

def groups():
    client = salt.client.get_local_client(__opts__["conf_file"])
    _note(f"groups {os.getppid()} {sorted(__opts__['nodegroups'])} {sorted(client.opts['nodegroups'])}")
`;

export function withGate(site) {
  site.write("runners/gate.py", GATE);
  const reaction = site.write("gate.sls", "gate: {runner.gate.wait: [{args: [{name: {{ data.name }} }]}]}");
  site.configure({ runner_dirs: [site.path("runners")] });
  const ledger = site.path("ledger");
  const lines = (start = "") =>
    (existsSync(ledger) ? readFileSync(ledger, "utf8") : "")
      .split("\n")
      .filter((its) => its !== "" && its.startsWith(start));
  return {
    reaction,
    lines,
    noted: (start) => eventually(() => lines(start)[0], { what: start, timeoutMs: 120_000 }),
    open: (name) => site.write(`open-${name}`, ""),
    /** As salt-api calls a runner. */
    call: (fun, kwarg = {}) => site.clearRequest({ cmd: "runner", fun, kwarg, key: rootKey(site) }),
  };
}

export const reload = (site) => site.run("brine-master", ["reload"], { timeoutMs: 90_000 });
export const status = async (site) => (await site.run("brine-master", ["status", "--json"])).json;
