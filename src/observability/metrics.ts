import { Counter, Gauge, Histogram, Registry } from "prom-client";

export type { Counter, Histogram };

const LATENCY_BUCKETS_SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60];

/** The master's metrics. Asking again for a name gives the same metric. */
export class Metrics {
  readonly #registry = new Registry();
  readonly #samplers: (() => void)[] = [];

  counter(name: string, help: string, labelNames: string[] = []): Counter {
    return this.#known<Counter>(name) ?? new Counter({ name, help, labelNames, registers: [this.#registry] });
  }

  gauge(name: string, help: string, labelNames: string[] = []): Gauge {
    return this.#known<Gauge>(name) ?? new Gauge({ name, help, labelNames, registers: [this.#registry] });
  }

  histogram(name: string, help: string, labelNames: string[] = []): Histogram {
    const options = { name, help, labelNames, buckets: LATENCY_BUCKETS_SECONDS, registers: [this.#registry] };
    return this.#known<Histogram>(name) ?? new Histogram(options);
  }

  /** For a figure that is kept elsewhere: it is read at each scrape. */
  sampleGauge(name: string, help: string, read: () => number, labels: Record<string, string> = {}): void {
    const gauge = this.gauge(name, help, Object.keys(labels));
    this.#samplers.push(() => gauge.set(labels, read()));
  }

  sampleCounter(name: string, help: string, read: () => number): void {
    const counter = this.counter(name, help);
    this.#samplers.push(() => {
      counter.reset();
      counter.inc(read());
    });
  }

  async scrape(): Promise<{ contentType: string; text: string }> {
    for (const sample of this.#samplers) sample();
    return { contentType: this.#registry.contentType, text: await this.#registry.metrics() };
  }

  #known<Metric>(name: string): Metric | undefined {
    return this.#registry.getSingleMetric(name) as Metric | undefined;
  }
}
