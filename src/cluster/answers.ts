import { pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import type { Member } from "./member.js";

/** Below the 5 s after which a minion may ask again. */
const SHARE_MS = 3000;
const STORING_COMMANDS = ["_return", "_syndic_return", "_minion_event", "_mine", "_mine_delete", "_mine_flush"];

/**
 * Makes some answers wait until NATS has what the request changed, since the asker's next request may go to another
 * member, and this one may die.
 */
export function delayAnswers(member: Member): void {
  const { minionCommands, clearCommands } = member.master;
  const shared = () => member.membership?.exchange.feed.flushed(SHARE_MS);

  for (const name of STORING_COMMANDS) after(minionCommands, name, shared);
  after(minionCommands, "revoke_auth", ({ id }) => member.keysInForce([id]));
  after(clearCommands, "_auth", ({ load }) => member.membership?.keys.sent([load.text("id") ?? ""], SHARE_MS));
  after(clearCommands, "mk_token", (_request, reply) => {
    const token = Fields.parse(pack(reply))?.text("token");
    if (token === undefined) return undefined;
    // Salt 3008 adds a suffix to the name of the file.
    for (const name of [token, `${token}.p`]) member.newsroom.folders.tokens.look(name);
    return shared();
  });
}

function after<Request, Reply>(
  commands: Map<string, (request: Request) => Reply | Promise<Reply>>,
  name: string,
  wait: (request: Request, reply: Reply) => Promise<unknown> | undefined,
): void {
  const command = commands.get(name);
  if (!command) throw new Error(`there is no command ${name}`);
  commands.set(name, async (request) => {
    const reply = await command(request);
    await wait(request, reply);
    return reply;
  });
}
