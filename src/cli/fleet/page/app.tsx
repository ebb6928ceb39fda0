// The page of `brine-fleet serve`. All text goes through JSX, which never reads it as HTML.
import { render } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { FleetTable } from "../../../fleet/report.js";
import { type Health, usePolled } from "./api.js";
import { FleetView } from "./fleet.js";
import { HealthBadge, HealthCard } from "./health.js";
import { JobList, JobView } from "./jobs.js";
import { Badge } from "./marks.js";
import { MinionPanel } from "./minion.js";

function App() {
  const fleet = usePolled<FleetTable>("fleet");
  const { data: health, error: healthError } = usePolled<Health>("health");
  const [typed, setTyped] = useState("");
  const [id, setId] = useState<string>();
  const [jid, setJid] = useState<string>();
  const searchBox = useRef<HTMLInputElement>(null);
  const opener = useRef<Element | null>(null);

  function openMinion(opened: string): void {
    opener.current = document.activeElement;
    setId(opened);
  }
  function closeMinion(): void {
    setId(undefined);
    if (opener.current instanceof HTMLElement) opener.current.focus();
  }
  useEffect(() => {
    document.onkeydown = (event) => {
      if (event.key === "/" && event.target !== searchBox.current) searchBox.current?.focus();
      else if (event.key !== "Escape") return;
      else if (id !== undefined) closeMinion();
      else if (jid !== undefined) setJid(undefined);
      else setTyped("");
      event.preventDefault();
    };
  }, [id, jid]);

  const view = { search: typed.trim().toLowerCase(), selected: id, onOpen: openMinion };
  return (
    <>
      <header>
        <h1>
          Brine fleet <span class="muted">{health?.host}</span>
        </h1>
        <input
          ref={searchBox}
          type="search"
          aria-label="Search"
          placeholder="Search by id, address, version or failed state  ( / )"
          value={typed}
          onInput={({ currentTarget }) => setTyped(currentTarget.value)}
        />
        {healthError ? <Badge mark="down" word="no answer" /> : health && <HealthBadge health={health} />}
      </header>
      {fleet.error && (
        <p class="alert" role="alert">
          Not live: {fleet.error}.{" "}
          {fleet.answeredAt && `This is the fleet as of ${fleet.answeredAt.toLocaleTimeString()}.`}
        </p>
      )}
      <div class="columns">
        <main>
          {jid !== undefined ? (
            <JobView key={jid} jid={jid} {...view} onClose={() => setJid(undefined)} />
          ) : (
            fleet.data && <FleetView table={fleet.data} {...view} onSearch={setTyped} />
          )}
        </main>
        <aside>
          {id !== undefined && <MinionPanel key={id} id={id} onOpenJob={setJid} onClose={closeMinion} />}
          {health && !healthError && <HealthCard health={health} />}
          <JobList selected={jid} onOpen={setJid} />
        </aside>
      </div>
    </>
  );
}

render(<App />, document.body);
