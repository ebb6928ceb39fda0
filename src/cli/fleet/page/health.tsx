import { plural, span } from "../../../fleet/report.js";
import type { Health } from "./api.js";
import { Badge } from "./marks.js";

export function HealthBadge({ health: { ready, checks } }: { health: Health }) {
  const failing = checks.filter(({ ok }) => !ok).length;
  if (!ready) return <Badge mark="failed" word="master not ready" />;
  if (failing > 0) return <Badge mark="uncertain" word={`master ready, ${plural(failing, "warning")}`} />;
  return <Badge mark="ok" word="master ready" />;
}

export function HealthCard({ health: { version, uptime_seconds, checks, members } }: { health: Health }) {
  const list = (some: Health["checks"]) =>
    some.map(({ name, ok, affects, detail }) => (
      <p key={name}>
        <Badge mark={ok ? "ok" : affects === "nothing" ? "uncertain" : "failed"} word={name} />{" "}
        <span class="muted">{ok ? detail : `${affects === "nothing" ? "warning" : "fails"}: ${detail}`}</span>
      </p>
    ));
  const passing = checks.filter(({ ok }) => ok);
  return (
    <section class="card health" aria-label="Master">
      <div class="line">
        <h2>Master</h2>
        <small>
          Brine {version}, up {span(uptime_seconds * 1000)}
        </small>
      </div>
      {list(checks.filter(({ ok }) => !ok))}
      {members?.map(({ name, state }) => (
        <p key={name}>
          <Badge mark={state === "ready" ? "ok" : "down"} word={name} /> <span class="muted">{state}</span>
        </p>
      ))}
      <details>
        <summary>
          {passing.length} of {checks.length} checks pass
        </summary>
        {list(passing)}
      </details>
    </section>
  );
}
