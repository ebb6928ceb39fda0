/** Whether this master does the work that must happen once, such as reactors. A lone master always does. */
export class Leadership {
  readonly #listeners: (() => void)[] = [];

  #current: boolean;
  #hasLapsed: (() => boolean) | undefined;

  constructor(current: boolean) {
    this.#current = current;
  }

  get held(): boolean {
    return this.#current && !this.#hasLapsed?.();
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  /** `hasLapsed` is asked at each use, since a process that was paused may act before any of its timers fires. */
  set(held: boolean, hasLapsed?: () => boolean): void {
    this.#hasLapsed = hasLapsed;
    if (held === this.#current) return;
    this.#current = held;
    for (const listener of this.#listeners) listener();
  }
}
