import fc from "fast-check";

/** More runs look further: `FUZZ_RUNS=100000 FUZZ_SEED=7 node <file>`. */
export const RUNS = Number(process.env.FUZZ_RUNS ?? 2000);
export const SEED = Number(process.env.FUZZ_SEED ?? 4505);

export const sample = (arbitrary, numRuns = RUNS) => fc.sample(arbitrary, { seed: SEED, numRuns });
export const oneOf = (...values) => fc.constantFrom(...values);
export const joined = (part, maxLength, separator = "", minLength = 0) =>
  fc.array(part, { minLength, maxLength }).map((parts) => parts.join(separator));

/** Fails with the first few cases on which Brine and Salt differ. */
export function assertAgree(t, cases, ours, theirs) {
  const differences = cases
    .map((input, index) => ({ input, brine: ours[index], salt: theirs[index] }))
    .filter(({ brine, salt }) => JSON.stringify(brine) !== JSON.stringify(salt));
  t.strictSame(differences.slice(0, 5), [], `all ${cases.length} cases agree`);
}
