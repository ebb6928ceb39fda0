import { createHash } from "node:crypto";
import { readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { mkdir, open, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { refuseNewerFormat, STATE_FORMAT } from "../../os/state-file.js";
import { unlessMissing } from "../../util/errors.js";

const NAME_DIGITS = 16;
const NAME = /^\d{16}$/;
const UNFINISHED = "unfinished";
const HEADER_BYTES = 1 + 32;

const checksum = (content: Buffer): Buffer => createHash("sha256").update(content).digest();

/** The outbox on disk: a numbered file for each parcel, with the format in one byte, a SHA-256 and the content. */
export class OutboxFiles {
  readonly folder: string;
  #last = 0;

  constructor(cachedir: string) {
    this.folder = join(cachedir, "brine", "outbox");
  }

  /** What an earlier run left, oldest first. */
  list(): { name: string; bytes: number }[] {
    const names = (unlessMissing(() => readdirSync(this.folder)) ?? []).filter((name) => NAME.test(name)).sort();
    this.#last = Number(names.at(-1) ?? 0);
    return names.map((name) => ({ name, bytes: statSync(join(this.folder, name)).size }));
  }

  /** Resolves with the file's name once it would survive a power cut. One at a time. */
  async write(content: Buffer): Promise<string> {
    const name = String(++this.#last).padStart(NAME_DIGITS, "0");
    const unfinished = join(this.folder, UNFINISHED);
    await mkdir(this.folder, { recursive: true, mode: 0o700 });
    try {
      const whole = Buffer.concat([Buffer.of(STATE_FORMAT), checksum(content), content]);
      await writeFile(unfinished, whole, { mode: 0o600, flush: true });
      await rename(unfinished, join(this.folder, name));
    } catch (error) {
      await rm(unfinished, { force: true });
      throw error;
    }
    const folder = await open(this.folder);
    await folder.sync().finally(() => folder.close());
    return name;
  }

  /** `undefined` for a file that is gone or damaged. */
  read(name: string): Buffer | undefined {
    const path = join(this.folder, name);
    const whole = unlessMissing(() => readFileSync(path));
    const content = whole?.subarray(HEADER_BYTES);
    if (!whole || !content || !checksum(content).equals(whole.subarray(1, HEADER_BYTES))) return undefined;
    refuseNewerFormat(path, whole[0]);
    return content;
  }

  remove(name: string): void {
    rmSync(join(this.folder, name), { force: true });
  }
}
