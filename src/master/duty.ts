/** Whether this master does the work that must happen once, such as reactors. A lone master always does. */
export class Duty {
  private readonly listeners: (() => void)[] = [];

  constructor(private current: boolean) {}

  get held(): boolean {
    return this.current;
  }

  onChange(listener: () => void): void {
    this.listeners.push(listener);
  }

  set(held: boolean): void {
    if (held === this.current) return;
    this.current = held;
    for (const listener of this.listeners) listener();
  }
}
