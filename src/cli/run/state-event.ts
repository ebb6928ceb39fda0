import { BusListener } from "../../client/bus.js";
import { reachMaster } from "../../client/reach.js";
import { globOrRegexMatches } from "../../python-compat/regex.js";
import { Condition } from "../../util/condition.js";
import { visible } from "../../util/visible-text.js";
import { unpack } from "../../wire/codec.js";
import { EXIT, Exit, warn } from "../exit.js";
import { formatJson } from "../output/json.js";
import { needsSaltRun, type Runner } from "./runner.js";

const MAX_UNWRITTEN_MIB = 256;

export const stateEvent: Runner = {
  help: "print events as they happen; tagmatch is a glob or a regular expression",
  parameters: ["tagmatch", "count", "quiet", "sock_dir", "pretty", "node"],
  async run(args, context) {
    if ((args.text("node") ?? "master") !== "master") throw needsSaltRun("listening to a minion's bus", "state.event");
    const { salt } = context.config;
    const config = { ...context.config, salt: { ...salt, sock_dir: args.text("sock_dir") ?? salt.sock_dir } };
    const pattern = args.text("tagmatch") ?? "*";
    const layout = args.flag("pretty") ? { indent: 4, sortKeys: true } : {};
    let remaining = args.number("count") ?? -1;
    let outcome: Exit | "done" | undefined;
    const changed = new Condition();
    const end = (failure?: Exit): void => {
      bus.close();
      outcome ??= failure ?? "done";
      changed.notify();
    };
    const bus = new BusListener(config, {
      onEvent({ tag, data }) {
        if (!globOrRegexMatches(pattern, tag)) return;
        if (!args.flag("quiet")) process.stdout.write(`${visible(tag)}\t${formatJson(unpack(data), layout)}\n`);
        if (remaining >= 0 && --remaining <= 0) end();
        if (process.stdout.writableLength > MAX_UNWRITTEN_MIB * 1024 * 1024) {
          end(new Exit(EXIT.failed, `ERROR: The reader of the output is ${MAX_UNWRITTEN_MIB} MiB behind`));
        }
      },
      onLoss: () => warn("lost the master's event bus; waiting for it to come back"),
      onGap: () => warn("connected to the master again; events may have been missed"),
    });
    process.stdout.once("error", () => end());
    await reachMaster(config, () => bus.open(), warn);
    await changed.until(() => outcome !== undefined);
    if (outcome !== "done") throw outcome;
    return undefined;
  },
};
