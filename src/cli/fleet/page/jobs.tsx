import { useMemo, useState } from "preact/hooks";
import { type JobDetail, type JobRow, span, type TargetState } from "../../../fleet/report.js";
import { visible } from "../../../util/visible-text.js";
import { usePolled } from "./api.js";
import { type Cell, Grid, MAX_TILES } from "./grid.js";
import { Badge, Chips, count, MARKS } from "./marks.js";

const STATES: TargetState[] = ["returned", "failed", "running", "waiting", "did-not-run", "uncertain"];
const WORST_FIRST: TargetState[] = ["failed", "did-not-run", "uncertain", "waiting", "running"];

export function JobList({ selected, onOpen }: { selected: string | undefined; onOpen(jid: string): void }) {
  const { data: jobs } = usePolled<JobRow[]>("jobs");
  return (
    <section class="card" aria-label="Recent jobs">
      <h2>Recent jobs</h2>
      {jobs?.length === 0 && <p class="muted">None yet. Scheduled runs and salt-call are in each minion's history.</p>}
      <div class="jobs">
        {jobs?.map(({ jid, fun, target, user, at, counts }) => {
          const parts = STATES.flatMap((state) => (counts[state] ? [[state, counts[state]] as const] : []));
          return (
            <button key={jid} type="button" aria-current={jid === selected} onClick={() => onOpen(jid)}>
              <span class="line">
                <span>
                  <b>{visible(fun)}</b> {visible(target)}
                </span>
                <small>
                  {visible(user)}, {span(Date.now() - at)} ago
                </small>
              </span>
              <span class="bar">
                {parts.map(([state, number]) => (
                  <i key={state} class={MARKS[state].tone} style={{ flexGrow: number }} />
                ))}
              </span>
              <small class="counts">
                {parts.map(([state, number]) => (
                  <Badge key={state} mark={state} word={`${count(number)} ${MARKS[state].word}`} />
                ))}
              </small>
            </button>
          );
        })}
      </div>
    </section>
  );
}

interface Props {
  jid: string;
  search: string;
  selected: string | undefined;
  onOpen(id: string): void;
  onClose(): void;
}

export function JobView({ jid, search, selected, onOpen, onClose }: Props) {
  const { data: job } = usePolled<JobDetail | null>(`job?id=${encodeURIComponent(jid)}`);
  const [filter, setFilter] = useState<TargetState | "all">("all");
  const cells = useMemo(() => (job?.targets ?? []).map(([id, mark]) => ({ id, mark })), [job]);
  const found = useMemo(() => cells.filter(({ id }) => id.toLowerCase().includes(search)), [cells, search]);
  const having = (state: typeof filter) => found.filter(({ mark }) => state === "all" || mark === state);
  const shown = useMemo(() => having(filter), [found, filter]);
  return (
    <>
      <Chips<typeof filter>
        counts={(["all", ...STATES] as const).map((state) => [state, having(state).length])}
        chosen={filter}
        onChoose={setFilter}
      />
      <section class="card" aria-label="Job">
        <div class="line">
          <h2>{job ? visible(`${job.fun} on ${job.target}`) : "Job"}</h2>
          <button type="button" class="close" onClick={onClose}>
            Back to the fleet <kbd>Esc</kbd>
          </button>
        </div>
        {job === null && <p class="muted">This is no longer one of the recent jobs.</p>}
        {job && (
          <>
            <p class="muted">
              Sent by {visible(job.user)} at {new Date(job.at).toLocaleString()}
            </p>
            <Grid cells={shown} selected={selected} onOpen={onOpen} />
            <NextSteps jid={visible(job.jid)} cells={cells} />
          </>
        )}
      </section>
      {shown.length > MAX_TILES &&
        WORST_FIRST.map((state) => {
          const some = shown.filter(({ mark }) => mark === state);
          return some.length > 0 && <Named key={state} {...{ state, cells: some, onOpen }} />;
        })}
    </>
  );
}

function NextSteps({ jid, cells }: { jid: string; cells: Cell[] }) {
  const has = (state: TargetState) => cells.some(({ mark }) => mark === state);
  const steps = {
    Results: `brine-run jobs.lookup_jid ${jid}`,
    "Why no return": (has("did-not-run") || has("uncertain")) && `brine-run jobs.delivery ${jid}`,
    "Run where it did not": has("did-not-run") && `brine --retry ${jid}`,
  };
  return (
    <dl>
      {Object.entries(steps).map(
        ([name, command]) =>
          command && [
            <dt key="name">{name}</dt>,
            <dd key="command">
              <code>{command}</code>
            </dd>,
          ],
      )}
    </dl>
  );
}

/** The cells of a dense grid have no names, and these are the targets that someone has to look at. */
function Named({ state, cells, onOpen }: { state: TargetState; cells: Cell[] } & Pick<Props, "onOpen">) {
  return (
    <section class="card" aria-label={MARKS[state].word}>
      <h3>
        <Badge mark={state} word={`${count(cells.length)} ${MARKS[state].word}`} />
      </h3>
      <p class="names">
        {cells.slice(0, MAX_TILES).map(({ id }) => (
          <button key={id} type="button" class="link" onClick={() => onOpen(id)}>
            {visible(id)}
          </button>
        ))}
        {cells.length > MAX_TILES && <span class="muted">and {count(cells.length - MAX_TILES)} more</span>}
      </p>
    </section>
  );
}
