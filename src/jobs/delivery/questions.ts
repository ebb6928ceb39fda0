import { LRUCache } from "lru-cache";

const MAX_QUESTIONS = 10_000;

interface Question {
  /** The jid that it asks about. */
  about: string;
  unanswered: Set<string>;
  dueAt: number;
  /** Its caller gives no deadline, and never says when it stops waiting. */
  isLastWord: boolean;
}

/** The `saltutil.find_job` jobs that are under way, by which callers learn whether a silent minion still runs a job. */
export class Questions {
  readonly #open = new LRUCache<string, Question>({ max: MAX_QUESTIONS });

  add(jid: string, question: Question): void {
    this.#open.set(jid, question);
  }

  /** The jid that the minion still runs, if this return says so. */
  takeAnswer(jid: string, id: string, saysRunning: () => boolean): string | undefined {
    const question = this.#open.size > 0 ? this.#open.peek(jid) : undefined;
    return question?.unanswered.has(id) && saysRunning() && question.unanswered.delete(id) ? question.about : undefined;
  }

  /** Those after which the caller gives up on the minions that have not answered. */
  takeDue(now: number): Question[] {
    const due = [...this.#open].filter(([, { dueAt }]) => dueAt <= now);
    for (const [jid] of due) this.#open.delete(jid);
    return due.map(([, question]) => question).filter(({ isLastWord }) => isLastWord);
  }
}
