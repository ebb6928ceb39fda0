// What must hold for any input of the parsers that Brine wrote. CI tries a few cases, and long/fuzz.js many.
import assert from "node:assert/strict";
import { decode, encode } from "@msgpack/msgpack";
import fc from "fast-check";
import { encodeFrame, FrameError, FrameReader } from "../../dist/events/frames.js";
import { trimEvent } from "../../dist/events/trim.js";
import { MatchError } from "../../dist/python-compat/match-error.js";
import { Ext, integer, PyFloat } from "../../dist/python-compat/value.js";
import { compileCompound } from "../../dist/targeting/compound.js";
import { minionMatches } from "../../dist/targeting/match.js";
import { replyHeader, ZmtpError, ZmtpReader } from "../../dist/transport/zmtp.js";
import { pack, Raw, repack, unpack } from "../../dist/wire/codec.js";
import { Fields } from "../../dist/wire/fields.js";
import { Cursor, MsgpackError } from "../../dist/wire/scan.js";
import { parseInput } from "../../dist/yaml/arguments.js";
import { HANDSHAKE } from "./helpers.js";

const bytes = (maxLength) => fc.uint8Array({ maxLength, size: "max" }).map(Buffer.from);
const text = fc.oneof(fc.string({ unit: "grapheme" }), fc.string({ maxLength: 300, size: "max" }));
const scalar = fc.oneof(
  fc.constantFrom(null, true, false),
  fc.integer(),
  fc.bigInt(-(2n ** 63n), 2n ** 64n - 1n).map(integer),
  fc.double().map((number) => new PyFloat(number)),
  text,
  bytes(300).map((content) => Buffer.concat([Buffer.of(0xff), content])),
  fc.tuple(fc.constantFrom(78, 79, 1, -1), bytes(20)).map(([type, data]) => new Ext(type, data)),
);
const { value, dict } = fc.letrec((tie) => ({
  value: fc.oneof({ maxDepth: 4 }, scalar, fc.array(tie("value"), { maxLength: 6 }), tie("dict")),
  dict: fc.array(fc.tuple(fc.oneof(text, fc.integer()), tie("value")), { maxLength: 6 }).map((all) => new Map(all)),
}));
const cuts = fc.array(fc.integer({ min: 1, max: 300 }), { minLength: 1 });

/** Valid input with a few bytes changed, dropped or added, which gets further into a parser than noise does. */
function damaged(valid) {
  const edit = fc.tuple(fc.nat(), fc.nat(2), bytes(3));
  const apply = (input, [at, dropped, added]) => {
    const from = at % (input.length + 1);
    return Buffer.concat([input.subarray(0, from), added, input.subarray(from + dropped)]);
  };
  const edited = fc.tuple(valid, fc.array(edit, { maxLength: 3 })).map(([input, edits]) => edits.reduce(apply, input));
  return fc.oneof({ arbitrary: edited, weight: 4 }, { arbitrary: bytes(100), weight: 1 });
}

function* inPieces(whole, sizes) {
  for (let [at, n] = [0, 0]; at < whole.length; n++) {
    yield whole.subarray(at, at + sizes[n % sizes.length]);
    at += sizes[n % sizes.length];
  }
}

/** Whether `parse` took the input. Any error but the parser's own is a fault. */
function accepts(parse, OwnError) {
  try {
    parse();
    return true;
  } catch (error) {
    if (error instanceof OwnError) return false;
    throw error;
  }
}

const MAX_BODY_BYTES = 1000;
const messages = fc.array(fc.tuple(fc.array(bytes(255), { maxLength: 3 }), bytes(600)), { maxLength: 5 });
const zmtpStream = (all) =>
  Buffer.concat([HANDSHAKE, ...all.flatMap(([route, body]) => [replyHeader(route, body.length), body])]);

function readZmtp(pieces) {
  const found = [];
  const reader = new ZmtpReader({
    send() {},
    admit: (_route, size) => size <= MAX_BODY_BYTES,
    message: (route, body) => found.push([route, Buffer.from(body)]) % 2 === 0,
  });
  const valid = accepts(() => {
    for (let piece of pieces) {
      while (piece.length > 0) piece = reader.push(piece);
      assert.ok(reader.heldBytes <= 4096, "the reader holds no more than one command or admitted body");
    }
  }, ZmtpError);
  return { found, valid };
}

const events = fc.array(
  fc.tuple(
    fc.record({ tag: fc.stringMatching(/^[\w/]+$/), data: dict.map((data) => pack(data, "bus")) }),
    fc.constantFrom("bare", "length"),
  ),
  { maxLength: 4 },
);
const eventStream = (all) => Buffer.concat(all.map(([event, framing]) => encodeFrame(event, framing)));

function readEvents(pieces) {
  const [found, reader] = [[], new FrameReader(MAX_BODY_BYTES * 100)];
  const valid = accepts(() => {
    for (const piece of pieces) for (const event of reader.push(piece)) found.push(event);
  }, FrameError);
  return { found, valid };
}

const { expression } = fc.letrec((tie) => ({
  expression: fc.oneof(
    { maxDepth: 5 },
    fc.boolean().map((truth) => [truth ? "yes" : "no", truth]),
    tie("expression").map(([words, truth]) => [`not ( ${words} )`, !truth]),
    fc.tuple(tie("expression"), tie("expression")).map(([[a, x], [b, y]]) => [`( ${a} ) and ( ${b} )`, x && y]),
    fc.tuple(tie("expression"), tie("expression")).map(([[a, x], [b, y]]) => [`${a} or ${b}`, x || y]),
  ),
}));
const joined = (pieces) => fc.array(fc.constantFrom(...pieces), { maxLength: 12 }).map((all) => all.join(""));
const pattern = joined([..."*?[]!-^$.+|(){},:\\/a1é😀", "os", "(?P<n>", "(?i)", "(?<=", "\\1", "{9999}", "10.0.0.0"]);
const targetWord = fc.oneof(
  fc.constantFrom("and", "or", "not", "(", ")", "N@loop", "N@web"),
  fc.tuple(fc.constantFrom("", ..."GPIJLNSERTM".split("").map((kind) => `${kind}@`), "G|@"), pattern),
);
const MINION = { id: "web1", grains: unpack(pack({ os: ["a", { a: 1 }], ipv4: ["10.0.0.1"] })), pillar: new Map() };
const NODEGROUPS = unpack(pack({ web: "web* or N@loop", loop: ["N@web"] }));
const YAML_PIECES = [..."{}[],:-?#&*!|>'\"%@`=_ \t\n\\a01.eé", ": ", "- ", "&a ", "*a", "<<", "0x", "---", "k="];
const YAML_TAGS = ["!!int ", "!!float ", "!!binary ", "!!set ", "!!omap ", "!!timestamp ", "!!python/name:os.system "];
const argument = fc.oneof(joined([...YAML_PIECES, ...YAML_TAGS, "2026-13-45", "\\U7fffffff"]), text);

export const PARSER_PROPERTIES = {
  "ZMTP gives the messages that were sent, however they are cut": fc.property(messages, cuts, (sent, sizes) => {
    assert.deepEqual(readZmtp(inPieces(zmtpStream(sent), sizes)), { found: sent, valid: true });
  }),
  "damaged ZMTP has one outcome, in bounded memory": fc.property(
    damaged(messages.map(zmtpStream)),
    cuts,
    (stream, sizes) => assert.deepEqual(readZmtp(inPieces(stream, sizes)), readZmtp([stream])),
  ),
  "values survive msgpack in both dialects": fc.property(value, (sent) => {
    const [network, bus] = [pack(sent), pack(sent, "bus")];
    for (const packed of [network, bus, pack(new Raw(network), "bus")]) assert.deepEqual(unpack(packed), sent);
    assert.deepEqual(repack(network), bus);
  }),
  "msgpack agrees with an independent codec": fc.property(fc.jsonValue(), (json) => {
    fc.pre(!JSON.stringify(json).includes("__proto__"));
    const theirs = Buffer.from(encode(json));
    assert.deepEqual(decode(pack(unpack(theirs))), decode(theirs));
  }),
  "the scan, the split and the decoder agree on damaged msgpack": fc.property(
    damaged(dict.map((each) => pack(each))),
    (input) => {
      const cursor = new Cursor(input);
      const scanned = accepts(() => [cursor.skip(), cursor.expectEnd()], MsgpackError);
      assert.equal(
        accepts(() => unpack(input), MsgpackError),
        scanned,
      );
      for (const parse of [() => Fields.parse(input), () => Fields.parseRequest(input, 512)]) {
        const fields = accepts(parse, MsgpackError) && parse();
        if (fields) assert.deepEqual(unpack(pack(fields.toMap())), unpack(input));
      }
    },
  ),
  "event frames give the events that were sent, however they are cut": fc.property(events, cuts, (sent, sizes) => {
    const found = sent.map(([{ tag, data }]) => ({ tag, data }));
    assert.deepEqual(readEvents(inPieces(eventStream(sent), sizes)), { found, valid: true });
  }),
  "damaged event frames have one outcome": fc.property(damaged(events.map(eventStream)), cuts, (stream, sizes) => {
    assert.deepEqual(readEvents(inPieces(stream, sizes)), readEvents([stream]));
  }),
  "a trimmed event is a marked map": fc.property(dict, fc.nat(2000), (data, maxBytes) => {
    assert.equal(unpack(trimEvent(pack(data, "bus"), maxBytes)).get("brine_trimmed"), true);
  }),
  "a compound target means what its operators say": fc.property(expression, ([target, truth]) => {
    const term =
      ({ pattern: word }) =>
      () =>
        word === "yes";
    assert.equal(compileCompound(target, new Map(), { term, everyone: () => true })(), truth);
  }),
  "any compound target is matched or refused": fc.property(fc.array(targetWord, { maxLength: 5 }), (words) => {
    const target = words.map((word) => [word].flat().join("")).join(" ");
    accepts(() => minionMatches(MINION, target, "compound", { nodegroups: NODEGROUPS }), MatchError);
  }),
  "any arguments become values that can be sent": fc.property(fc.array(argument, { maxLength: 3 }), (words) => {
    const parsed = unpack(pack(parseInput(words)));
    assert.ok(parsed.length <= words.length && parsed.length >= Math.min(1, words.length));
  }),
};
