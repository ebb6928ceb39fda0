import t from "tap";
import { Checks } from "../../dist/observability/checks.js";
import { Metrics } from "../../dist/observability/metrics.js";

t.test("counters, gauges and histograms come out in Prometheus's format", async (t) => {
  const metrics = new Metrics();
  metrics.counter("a_total", "A.", ["why"]).labels('say "no"\n').inc(2);
  await metrics.scrape();
  metrics.sampleGauge("b", "B.", () => 7);
  const latency = metrics.histogram("c_seconds", "C.", ["command"]).labels("ping");
  for (const seconds of [0.5, 1, 1.5, 9]) latency.observe(seconds);
  const samples = (await metrics.scrape()).text.split("\n").filter((line) => /^\w/.test(line));
  t.same(
    samples.filter((line) => !/le="(0\.\d+|5|10|60)"/.test(line)),
    [
      'a_total{why="say \\"no\\"\\n"} 2',
      "b 7",
      'c_seconds_bucket{le="1",command="ping"} 2',
      'c_seconds_bucket{le="2.5",command="ping"} 3',
      'c_seconds_bucket{le="+Inf",command="ping"} 4',
      'c_seconds_sum{command="ping"} 12',
      'c_seconds_count{command="ping"} 4',
    ],
  );
});

t.test("labels are bounded, and nothing goes uncounted", async (t) => {
  const metrics = new Metrics();
  const counter = metrics.counter("a_total", "A.", ["name"]);
  for (let n = 0; n < 1000; n++) counter.labels(`name${n}`).inc();
  const { text } = await metrics.scrape();
  t.equal(text.match(/^a_total/gm).length, 201);
  t.match(text, 'a_total{name="other"} 800');
});

t.test("a warning fails nothing, readiness leaves liveness alone, and liveness fails both", async (t) => {
  const verdicts = (affects, read = () => ({ ok: false, detail: "" })) => {
    const checks = new Checks();
    checks.add({ name: "it", affects, read });
    return [checks.liveness().ok, checks.readiness().ok];
  };
  t.same(verdicts("nothing"), [true, true]);
  t.same(verdicts("readiness"), [true, false]);
  t.same(verdicts("liveness"), [false, false]);
  t.same(
    verdicts("readiness", () => JSON.parse("{")),
    [true, false],
    "a check that throws has failed",
  );
});
