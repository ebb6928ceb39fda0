// Brine's wire layer against bytes recorded from real Salt. No Python runs here.
import { createPrivateKey, createPublicKey } from "node:crypto";
import { readFileSync } from "node:fs";
import t from "tap";
import { encodeFrame, FrameReader } from "../../dist/events/frames.js";
import { pyEquals, pyRepr, pyStr, pyTruthy } from "../../dist/python-compat/builtins.js";
import { pack, Raw, unpack } from "../../dist/wire/codec.js";
import { Crypticle, isKeyString } from "../../dist/wire/crypticle.js";
import { Fields } from "../../dist/wire/fields.js";
import * as rsa from "../../dist/wire/rsa.js";
import { sign, verify } from "../../dist/wire/signatures.js";
import { RELEASES } from "../../harness/salt-releases.js";

const recorded = (name) => JSON.parse(readFileSync(new URL(`../vectors/${name}.json`, import.meta.url), "utf8"));
const bytes = (hex) => Buffer.from(hex, "hex");
const { values, equality } = recorded("values");
const pair = recorded("throwaway-key");
const [privateKey, publicKey] = [createPrivateKey(pair.privateKey), createPublicKey(pair.publicKey)];

/** One comparison of two tables, whose difference names the Python expressions at fault. */
function sameForEveryValue(t, found, wanted, message) {
  const table = (read) => Object.fromEntries(values.map((vector) => [vector.python, read(vector)]));
  t.strictSame(table(found), table(wanted), message);
}

t.test("values pass through the codec as they do through Salt's", async (t) => {
  const value = ({ network }) => unpack(bytes(network));
  const again = (vector) => vector.again;
  sameForEveryValue(t, (vector) => pack(value(vector)).toString("hex"), again, "byte for byte on the network");
  sameForEveryValue(t, ({ bus }) => pack(unpack(bytes(bus))).toString("hex"), again, "from the bus to the network");

  // Salt writes str8 on the bus where Brine writes str16. Readers cannot tell, so only bytes are compared there.
  const withBytes = values.filter(({ python }) => /b'\\x/.test(python));
  t.ok(withBytes.length > 0);
  for (const vector of withBytes) {
    t.equal(pack(value(vector), "bus").toString("hex"), vector.bus, `${vector.python} is bin on the bus`);
    t.equal(pack(new Raw(bytes(vector.network)), "bus").toString("hex"), vector.bus, "also when passed on undecoded");
  }
});

t.test("values print, count as true and compare as in Python", async (t) => {
  for (const [field, convert] of Object.entries({ repr: pyRepr, str: pyStr, truthy: pyTruthy })) {
    sameForEveryValue(
      t,
      ({ network }) => convert(unpack(bytes(network))),
      (vector) => vector[field],
      field,
    );
  }
  const compared = equality.map(({ network }) => unpack(bytes(network)));
  t.strictSame(
    compared.map((a) => [...compared.keys()].filter((index) => pyEquals(a, compared[index]))),
    equality.map(({ equals }) => equals),
  );
});

t.test("a value cut short anywhere is refused", async (t) => {
  const outcomes = new Set();
  for (const whole of values.map(({ network }) => bytes(network))) {
    for (let length = 0; length < whole.length; length++) {
      try {
        outcomes.add(`read as ${pyRepr(unpack(whole.subarray(0, length)))}`);
      } catch (error) {
        outcomes.add(error.name);
      }
    }
  }
  t.strictSame([...outcomes], ["MsgpackError"]);
});

for (const release of RELEASES) {
  const vectors = recorded(release);

  t.test(`blobs sealed by Salt ${release} open, unless anything differs`, async (t) => {
    for (const { cipher, key } of vectors.crypticles) t.ok(isKeyString(key, cipher));
    for (const vector of vectors.crypticles.flatMap(({ key, blobs }) => blobs.map((blob) => ({ key, ...blob })))) {
      const crypticle = new Crypticle(vector.key);
      const [blob, plain, nonce] = [bytes(vector.blob), bytes(vector.plain), vector.nonce && Buffer.from(vector.nonce)];
      t.strictSame(crypticle.open(blob, nonce), plain);
      const sealed = crypticle.seal(plain, nonce);
      t.strictSame([sealed.length, crypticle.open(sealed, nonce)], [blob.length, plain], "Brine's is padded alike");
      const withOneBitChanged = [...blob.keys()].map((at) => Buffer.from(blob).fill(blob[at] ^ 1, at, at + 1));
      t.notOk(withOneBitChanged.some((changed) => crypticle.open(changed, nonce)));
      t.equal(crypticle.open(blob, Buffer.alloc(32, "f")), undefined, "not for another request");
    }
  });

  t.test(`RSA agrees with Salt ${release}`, async (t) => {
    const [message, other] = [Buffer.from(vectors.rsa.message), Buffer.from("another message")];
    for (const [name, ciphertext] of Object.entries(vectors.rsa.ciphertexts)) {
      t.strictSame(rsa.decryptOaep(privateKey, bytes(ciphertext), name), message, name);
      t.strictSame(rsa.decryptOaep(privateKey, rsa.encryptOaep(publicKey, message, name), name), message);
    }
    for (const [name, signature] of Object.entries(vectors.rsa.signatures)) {
      // PSS is salted.
      if (!name.startsWith("PSS")) t.equal((await sign(privateKey, message, name)).toString("hex"), signature);
      t.ok(verify(publicKey, message, bytes(signature), name), name);
      t.notOk(verify(publicKey, other, bytes(signature), name));
    }
    for (const [text, signature] of Object.entries(vectors.rsa.x931)) {
      t.equal(rsa.signX931(privateKey, Buffer.from(text)).toString("hex"), signature, "X9.31");
      t.ok(rsa.verifyX931(publicKey, Buffer.from(text), bytes(signature)));
      t.notOk(rsa.verifyX931(publicKey, other, bytes(signature)));
    }
  });

  t.test(`the sign-in of a ${release} minion splits into its fields`, async (t) => {
    const request = bytes(vectors.signInRequest);
    const envelope = Fields.parse(request);
    const load = envelope.fields("load");
    t.strictSame([envelope.text("enc"), envelope.integer("version")], ["clear", release === "3007.1" ? 2 : 3]);
    t.strictSame(
      [load.text("cmd"), load.text("id"), load.text("pub").trim()],
      ["_auth", "web1", pair.publicKey.trim()],
    );
    t.strictSame(pack(envelope.toMap()), request, "and packs again to the same bytes");
  });

  t.test(`an event fired by Salt ${release} is read, however it is cut up`, async (t) => {
    const frame = bytes(vectors.eventFrame);
    const reader = new FrameReader();
    const events = [...frame, ...frame].flatMap((byte) => [...reader.push(Buffer.of(byte))]);
    t.strictSame(events, [...new FrameReader().push(Buffer.concat([frame, frame]))]);
    t.match(events, { length: 2, 0: { tag: "brine/vector" } });
    const expected = String.raw`{'float': 1.0, 'wide': 9223372036854775808, 7: b'\xff\xfe', 'text': 'é', '_stamp': '`;
    t.equal(pyRepr(unpack(events[0].data)).slice(0, expected.length), expected);
    for (const framing of ["bare", "length"]) {
      t.strictSame([...new FrameReader().push(encodeFrame(events[0], framing))], [events[0]], framing);
    }
  });
}
