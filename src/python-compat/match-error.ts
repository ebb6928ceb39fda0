import { BrineError } from "../util/errors.js";

/** A target or pattern that cannot be evaluated. It never counts as "no match", which a `not` would invert. */
export class MatchError extends BrineError {}

/** Someone else's text, shortened and escaped for a message. */
export function quoted(text: string): string {
  return JSON.stringify(text.length > 80 ? `${text.slice(0, 80)}...` : text);
}

/** The same error, less the texts that `quoted` put into it. */
export function withoutQuoted({ code, message }: MatchError): MatchError {
  return new MatchError(code, message.replace(/"(?:[^"\\]|\\.)*"/g, '"***"'));
}
