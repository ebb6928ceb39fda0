import { isDict, type Value } from "../python-compat/value.js";

/** The worst of a return's codes: a job of several functions has one for each. */
export function worstRetcode({ retcode }: { retcode: Value | undefined }): number {
  const codes = isDict(retcode) ? [...retcode.values()] : [retcode].flat();
  const numbers = codes.filter((code) => typeof code === "number" || typeof code === "boolean").map(Number);
  return numbers.length > 0 ? Math.max(...numbers) : 0;
}
