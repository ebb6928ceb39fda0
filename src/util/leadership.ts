/** Whether this master does the work that must happen once, such as reactors. A lone master always does. */
export class Duty {
  private readonly listeners: (() => void)[] = [];

  private changedAt = performance.now();

  constructor(private current: boolean) {}

  get held(): boolean {
    return this.current;
  }

  get heldForMs(): number {
    return this.current ? performance.now() - this.changedAt : 0;
  }

  onChange(listener: () => void): void {
    this.listeners.push(listener);
  }

  set(held: boolean): void {
    if (held === this.current) return;
    this.current = held;
    this.changedAt = performance.now();
    for (const listener of this.listeners) listener();
  }
}
