import type { Metric, Registry } from "prom-client";

/** Past this many label combinations a metric counts under "other", so no peer can grow it without bound. */
const MAX_SERIES = 200;
const LATENCY_BUCKETS_SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60];

type Labels = Record<string, string | number>;

interface Sample {
  metricName?: string;
  labels: Labels;
  value: number;
}

abstract class Series {
  readonly #labelNames: readonly string[];
  readonly #children = new Map<string, { labels: Labels; series: Series }>();

  constructor(labelNames: readonly string[] = []) {
    this.#labelNames = labelNames;
  }

  /** The series with these label values, in the order declared. It can be kept, to save the look-up. */
  labels(...values: string[]): this {
    const key = values.length === 1 ? (values[0] as string) : values.join("\0");
    const known = this.#children.get(key);
    if (known) return known.series as this;
    if (this.#children.size >= MAX_SERIES && values.some((value) => value !== "other")) {
      return this.labels(...values.map(() => "other"));
    }
    const labels = Object.fromEntries(this.#labelNames.map((name, index) => [name, values[index] ?? ""]));
    const series = this.child();
    this.#children.set(key, { labels, series });
    return series as this;
  }

  samples(name: string): Sample[] {
    if (this.#labelNames.length === 0) return this.ownSamples(name, {});
    return [...this.#children.values()].flatMap(({ labels, series }) => series.ownSamples(name, labels));
  }

  protected abstract child(): Series;
  protected abstract ownSamples(name: string, labels: Labels): Sample[];
}

export class Counter extends Series {
  protected count = 0;
  #read: (() => number) | undefined;

  inc(by = 1): void {
    this.count += by;
  }

  /** Takes the value from `read` at each scrape, for a figure that is already kept elsewhere. */
  collect(read: () => number): void {
    this.#read = read;
  }

  get value(): number {
    return this.#read ? this.#read() : this.count;
  }

  protected child(): Series {
    return new Counter();
  }

  protected ownSamples(_name: string, labels: Labels): Sample[] {
    return [{ labels, value: this.value }];
  }
}

export class Gauge extends Counter {
  set(value: number): void {
    this.count = value;
  }

  dec(by = 1): void {
    this.count -= by;
  }

  protected override child(): Series {
    return new Gauge();
  }
}

export class Histogram extends Series {
  readonly #bounds: readonly number[];
  readonly #counts: Float64Array;
  #sum = 0;

  constructor(labelNames: readonly string[], bounds: readonly number[]) {
    super(labelNames);
    this.#bounds = bounds;
    this.#counts = new Float64Array(bounds.length + 1);
  }

  observe(value: number): void {
    let bucket = 0;
    while (bucket < this.#bounds.length && value > (this.#bounds[bucket] as number)) bucket++;
    (this.#counts[bucket] as number)++;
    this.#sum += value;
  }

  protected child(): Series {
    return new Histogram([], this.#bounds);
  }

  protected ownSamples(name: string, labels: Labels): Sample[] {
    let total = 0;
    const buckets = Array.from(this.#counts, (count, index) => {
      total += count;
      return { metricName: `${name}_bucket`, labels: { ...labels, le: this.#bounds[index] ?? "+Inf" }, value: total };
    });
    return [
      ...buckets,
      { metricName: `${name}_sum`, labels, value: this.#sum },
      { metricName: `${name}_count`, labels, value: total },
    ];
  }
}

/**
 * The master's figures, kept as plain numbers. prom-client publishes them, and is loaded by the first scrape,
 * so a master that nobody scrapes never pays for it. Asking again for a name gives the same metric.
 */
export class Metrics {
  readonly #metrics = new Map<string, { type: string; help: string; series: Series }>();
  #registry: Registry | undefined;

  counter(name: string, help: string, labels: readonly string[] = []): Counter {
    return this.#define(name, "counter", help, new Counter(labels));
  }

  gauge(name: string, help: string, labels: readonly string[] = []): Gauge {
    return this.#define(name, "gauge", help, new Gauge(labels));
  }

  histogram(name: string, help: string, labels: readonly string[] = [], buckets = LATENCY_BUCKETS_SECONDS): Histogram {
    return this.#define(name, "histogram", help, new Histogram(labels, buckets));
  }

  async scrape(): Promise<{ contentType: string; text: string }> {
    const { Registry } = await import("prom-client");
    this.#registry ??= new Registry();
    for (const [name, { type, help, series }] of this.#metrics) {
      if (this.#registry.getSingleMetric(name)) continue;
      // A registry reads only `name` and `get()` of a metric; its declared type admits only the library's classes.
      const collector = { name, get: () => ({ name, help, type, values: series.samples(name) }) };
      this.#registry.registerMetric(collector as unknown as Metric);
    }
    return { contentType: this.#registry.contentType, text: await this.#registry.metrics() };
  }

  #define<Kind extends Series>(name: string, type: string, help: string, series: Kind): Kind {
    const known = this.#metrics.get(name);
    if (known && known.type !== type) throw new Error(`the metric ${name} is already a ${known.type}`);
    if (known) return known.series as Kind;
    this.#metrics.set(name, { type, help, series });
    return series;
  }
}
