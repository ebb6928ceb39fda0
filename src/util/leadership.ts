/** Whether this master does the work that must happen once, such as reactors. A lone master always does. */
export class Leadership {
  readonly #listeners: (() => void)[] = [];

  #changedAt = performance.now();
  #current: boolean;

  constructor(current: boolean) {
    this.#current = current;
  }

  get held(): boolean {
    return this.#current;
  }

  get heldForMs(): number {
    return this.#current ? performance.now() - this.#changedAt : 0;
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  set(held: boolean): void {
    if (held === this.#current) return;
    this.#current = held;
    this.#changedAt = performance.now();
    for (const listener of this.#listeners) listener();
  }
}
