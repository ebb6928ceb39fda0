import { createRequire } from "node:module";
import type * as prom from "prom-client";

// The package's index also loads OpenTelemetry, node:cluster and every default metric, which slows the master's start.
const load = (name: string) => createRequire(import.meta.url)(`prom-client/lib/${name}.js`);
const Registry: typeof prom.Registry = load("registry");
const PromCounter: typeof prom.Counter = load("counter");
const PromGauge: typeof prom.Gauge = load("gauge");
const PromHistogram: typeof prom.Histogram = load("histogram");

const LATENCY_BUCKETS_SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60];
const MAX_SERIES = 200;

export type Counter = prom.Counter;
export type Histogram = prom.Histogram;

/** The master's metrics. Asking again for a name gives the same metric. */
export class Metrics {
  readonly #registry = new Registry();
  readonly #samplers: (() => void)[] = [];

  counter(name: string, help: string, labelNames: string[] = []): Counter {
    return this.#register(name, () => new PromCounter({ name, help, labelNames, registers: [] }));
  }

  gauge(name: string, help: string, labelNames: string[] = []): prom.Gauge {
    return this.#register(name, () => new PromGauge({ name, help, labelNames, registers: [] }));
  }

  histogram(name: string, help: string, labelNames: string[] = []): Histogram {
    const buckets = LATENCY_BUCKETS_SECONDS;
    return this.#register(name, () => new PromHistogram({ name, help, labelNames, buckets, registers: [] }));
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

  #register<Metric extends prom.Metric>(name: string, create: () => Metric): Metric {
    if (!this.#registry.getSingleMetric(name)) this.#registry.registerMetric(boundSeries(create()));
    return this.#registry.getSingleMetric(name) as Metric;
  }
}

/** Some label values come from minions, so all combinations past `MAX_SERIES` share the series `other`. */
function boundSeries<Metric extends { labels(...values: string[]): unknown }>(metric: Metric): Metric {
  const create = metric.labels.bind(metric);
  const series = new Map<string, unknown>();
  metric.labels = (...values) => {
    const key = values.join("\0");
    if (!series.has(key) && series.size < MAX_SERIES) series.set(key, create(...values));
    return series.get(key) ?? create(...values.map(() => "other"));
  };
  return metric;
}
