/** The names in Salt's job cache: `<cachedir>/jobs/<h[0:2]>/<h[2:]>/`, where `h` is the digest of the jid. */

export const JID_FILE = "jid";
export const LOAD_FILE = ".load.p";
export const NO_CACHE_FILE = "nocache";
export const END_TIME_FILE = "endtime";
export const RETURN_FILE = "return.p";
export const OUT_FILE = "out.p";
/** Brine's own. Salt's readers pass over names that begin with a dot. */
export const DELIVERY_FILE = ".brine-delivery";

const OWN_NAMES = new Set([JID_FILE, NO_CACHE_FILE, END_TIME_FILE]);
const ESCAPE = ".id.";

/** Unlike `lost+found`, when the cache has a disk of its own. */
export function isPrefixFolder(name: string): boolean {
  return /^[0-9a-f]{2}$/.test(name);
}

export function minionsFile(syndicId?: string): string {
  return syndicId === undefined ? ".minions.p" : `.minions.${syndicId}.p`;
}

export function isMinionsFile(name: string): boolean {
  return name.startsWith(".minions.") && name.endsWith(".p");
}

/** Callers may choose their own jid, so this is wider than Salt's 20 digits, yet safe in a file name and a tag. */
export function isValidJid(jid: unknown): jid is string {
  return typeof jid === "string" && /^\w[\w.:@+-]{0,127}$/.test(jid);
}

/** Whether an id names a direct child of a folder. */
export function isStorableId(id: string): boolean {
  return /^[^/\\\0]+$/.test(id) && id !== "." && id !== ".." && Buffer.byteLength(id) <= 255;
}

/**
 * Returns sit beside the job's own files, so a minion called `nocache` would switch off the cache for all others.
 * Such ids get a hidden folder, which Salt's readers pass over.
 */
export function returnFolderName(id: string): string {
  return id.startsWith(".") || OWN_NAMES.has(id) ? ESCAPE + id : id;
}

/** Holds an answer that several minions gave. Under 60 bytes, so that a link to it needs no block. */
export function sharedFolderName(digest: string): string {
  return `.same.${digest}`;
}

/** The id whose return an entry of a job's folder holds, if it holds one. */
export function idOfReturnFolder(name: string): string | undefined {
  if (name.startsWith(ESCAPE)) return name.slice(ESCAPE.length);
  return name.startsWith(".") ? undefined : name;
}
