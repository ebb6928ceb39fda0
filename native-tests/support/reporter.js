// Turns tap's output into a line for each file, and the whole output of those that fail. tap's own reporters either
// redraw the screen or print every assertion, and neither can be read in a CI log.
import { Transform } from "node:stream";

const FILE_RESULT = /^(not )?ok \d+ - (\S+)(?: # time=([\d.]+)ms)?/;
const SKIPPED = /^\s*ok .* # SKIP\b/;

export default class FileLines extends Transform {
  #startedAt = performance.now();
  #partialLine = "";
  #output = [];
  #failed = [];
  #passed = 0;
  #skipped = 0;
  /** In the YAML block after a failed file, which says how its process ended. */
  #inDiagnostic = false;

  constructor() {
    super({ decodeStrings: false });
  }

  _transform(text, _encoding, done) {
    const lines = (this.#partialLine + text).split("\n");
    this.#partialLine = lines.pop();
    for (const line of lines) this.#read(line);
    done();
  }

  _flush(done) {
    const seconds = Math.round((performance.now() - this.#startedAt) / 1000);
    const lines = [
      ...this.#output.filter((line) => line.startsWith("Bail out!")),
      ...this.#failed.map((file) => `Failed: node ${file}`),
      `Test files: ${this.#passed} passed, ${this.#failed.length} failed in ${seconds} s. Tests skipped: ${this.#skipped}`,
    ];
    done(null, `\n${lines.join("\n")}\n`);
  }

  #read(line) {
    if (line === "  ---") this.#inDiagnostic = true;
    const result = FILE_RESULT.exec(line);
    if (this.#inDiagnostic) this.push(`${line}\n`);
    else if (result) this.#report(result);
    else this.#output.push(line);
    if (line === "  ...") this.#inDiagnostic = false;
  }

  #report([, failed, file, ms = 0]) {
    const output = this.#output.splice(0);
    const skipped = output.filter((line) => SKIPPED.test(line)).length;
    this.#skipped += skipped;
    if (failed) {
      this.#failed.push(file);
      this.push(`${output.join("\n")}\n`);
    } else this.#passed++;
    const note = skipped > 0 ? ` (${skipped} skipped)` : "";
    this.push(`${failed ? "FAIL" : "ok  "} ${(ms / 1000).toFixed(1).padStart(6)} s  ${file}${note}\n`);
  }
}
