// What the handler of a command is given, and what it answers. requests/commands.ts lists the commands.

import type { Packable } from "../../wire/codec.js";
import type { Fields } from "../../wire/fields.js";
import type { Requester } from "./connection.js";

/** Salt's word for "sign in again". */
export const BAD_LOAD = "bad load";

export interface ClearRequest {
  readonly load: Fields;
  readonly version: number;
  readonly peer: Requester;
}

export interface MinionRequest {
  /** Decrypted, and without `nonce` and `tok`. */
  readonly load: Fields;
  readonly peer: Requester;
  /** An accepted minion, already authenticated. Empty only for the commands that protocol 2 sends anonymously. */
  readonly id: string;
  /** Goes through a list that may be long, and lets other minions' requests in between. */
  each<Item>(items: readonly Item[], visit: (item: Item) => void): null | Promise<null>;
}

export type Handler<Request> = (request: Request) => Packable | Promise<Packable>;
export type MinionHandlers = Record<string, Handler<MinionRequest>>;
