// Every simulated minion has a key of its own, so that no master can gain from a cache that a real fleet would defeat.
// Making 10,000 keys takes a quarter of an hour; pairing 142 primes takes seconds. Such keys are worthless as secrets.
import { createPrivateKey, generatePrime } from "node:crypto";
import { promisify } from "node:util";

const PRIME_BITS = 1024;
const EXPONENT = 65_537n;

let primes = [];

/** Enough primes for `keyCount` keys. */
export async function primesFor(keyCount) {
  while ((primes.length * (primes.length - 1)) / 2 < keyCount) {
    const pair = await Promise.all([0, 1].map(() => promisify(generatePrime)(PRIME_BITS, { bigint: true })));
    primes = [...primes, ...pair.filter((prime) => prime % EXPONENT !== 1n)];
  }
  return primes;
}

function inverse(value, modulus) {
  let [remainder, next, factor, nextFactor] = [modulus, value % modulus, 0n, 1n];
  while (next !== 0n) {
    const quotient = remainder / next;
    [remainder, next, factor, nextFactor] = [
      next,
      remainder - quotient * next,
      nextFactor,
      factor - quotient * nextFactor,
    ];
  }
  return (factor + modulus) % modulus;
}

function base64url(number) {
  const hex = number.toString(16);
  return Buffer.from(hex.length % 2 === 0 ? hex : `0${hex}`, "hex").toString("base64url");
}

/** The private key made of the `index`th pair of primes. */
export function privateKeyAt(primes, index) {
  const row = Math.floor((1 + Math.sqrt(1 + 8 * index)) / 2);
  const [p, q] = [primes[row], primes[index - (row * (row - 1)) / 2]];
  const d = inverse(EXPONENT, (p - 1n) * (q - 1n));
  const numbers = { n: p * q, e: EXPONENT, d, p, q, dp: d % (p - 1n), dq: d % (q - 1n), qi: inverse(q, p) };
  const fields = Object.entries(numbers).map(([name, number]) => [name, base64url(number)]);
  return createPrivateKey({ format: "jwk", key: { kty: "RSA", ...Object.fromEntries(fields) } });
}
