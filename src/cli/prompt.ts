import { createInterface } from "node:readline";
import { Writable } from "node:stream";
import { EXIT, Exit } from "./exit.js";

/** Asks each question in turn. Answers may also come from a pipe; those that never come are left out. */
export async function ask(
  questions: { text: string; secret?: boolean }[],
  output: Writable = process.stdout,
): Promise<string[]> {
  const answers: string[] = [];
  if (questions.length === 0) return answers;
  const hidesTyping = Boolean(process.stdin.isTTY) && questions.some(({ secret }) => secret);
  const echo = new Writable({
    write(chunk, _encoding, done) {
      if (!questions[answers.length]?.secret) output.write(chunk);
      done();
    },
  });
  const reader = createInterface({ input: process.stdin, output: echo, terminal: hidesTyping, prompt: "" });
  let interrupted = false;
  reader.on("SIGINT", () => {
    interrupted = true;
    reader.close();
  });
  const lines = reader[Symbol.asyncIterator]();
  for (const { text, secret } of questions) {
    output.write(text);
    reader.setPrompt(text);
    const line = await lines.next();
    if (secret) output.write("\n");
    if (line.done) break;
    answers.push(line.value);
  }
  reader.close();
  if (interrupted) throw new Exit(EXIT.failed, "Exiting on CTRL-c");
  return answers;
}
