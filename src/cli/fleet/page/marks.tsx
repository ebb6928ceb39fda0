// Each state has a colour, a shape and a word, so that no one of them has to be enough.
import { type Status, span, type TargetState } from "../../../fleet/report.js";

export type Mark = Status | TargetState;

const CROSS = "M4.5 4.5l7 7m0-7l-7 7";
const DASH = "M4 8h8";
const TICK = "M4.5 8.5l2.5 2.5l4.5-5.5";
const CLOCK = "M7 4v5h5";

/** The shapes are strokes in a square of 16. A quiet mark is pale, so that the others stand out among thousands. */
export const MARKS: Record<Mark, { word: string; tone: string; shape: string; quiet?: true }> = {
  failed: { word: "failed", tone: "red", shape: CROSS },
  down: { word: "down", tone: "ink", shape: DASH },
  drift: { word: "drift", tone: "amber", shape: "M8 4.5l4 7h-8z" },
  stale: { word: "stale", tone: "violet", shape: CLOCK },
  running: { word: "running", tone: "blue", shape: "M6 4l4.5 4l-4.5 4" },
  none: { word: "no highstate", tone: "grey", shape: "M7.2 7.2h1.6v1.6h-1.6z", quiet: true },
  ok: { word: "ok", tone: "green", shape: TICK, quiet: true },
  "did-not-run": { word: "did not run", tone: "ink", shape: DASH },
  uncertain: { word: "uncertain", tone: "amber", shape: "M8 4v5m0 3v.1" },
  waiting: { word: "waiting", tone: "violet", shape: CLOCK },
  returned: { word: "returned", tone: "green", shape: TICK, quiet: true },
};

export function Icon({ mark }: { mark: Mark }) {
  const { tone, shape, quiet } = MARKS[mark];
  return (
    <svg class={`icon ${tone} ${quiet ? "quiet" : ""}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={shape} />
    </svg>
  );
}

export function Badge({ mark, word = MARKS[mark].word }: { mark: Mark; word?: string }) {
  return (
    <span class="badge">
      <Icon mark={mark} /> {word}
    </span>
  );
}

export function When({ at, now }: { at: number; now: number }) {
  return <time title={new Date(at).toLocaleString()}>{span(now - at)} ago</time>;
}

/** The same picture as `Icon`, with a gap to its neighbours, to repeat on a canvas. */
export function sprite(mark: Mark, pixels: number): OffscreenCanvas {
  const { tone, shape, quiet } = MARKS[mark];
  const color = (name: string) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
  const canvas = new OffscreenCanvas(pixels, pixels);
  const pen = canvas.getContext("2d") as OffscreenCanvasRenderingContext2D;
  const scale = (pixels - Math.max(1, Math.round(pixels / 10))) / 16;
  pen.scale(scale, scale);
  pen.fillStyle = color(quiet ? `${tone}-pale` : tone);
  pen.roundRect(0, 0, 16, 16, 3);
  pen.fill();
  Object.assign(pen, { strokeStyle: color(quiet ? tone : "card"), lineWidth: 2, lineCap: "round", lineJoin: "round" });
  // Thousands of small ticks would only be noise: a plain cell is the one that needs no look.
  if (shape === TICK && pixels < 14 * devicePixelRatio) return canvas;
  pen.stroke(new Path2D(shape));
  return canvas;
}

export const count = (number: number): string => number.toLocaleString("en");

interface ChipsProps<Name> {
  counts: [name: Name, count: number][];
  chosen: Name;
  onChoose(name: Name): void;
}

/** The filters, which are also the legend. */
export function Chips<Name extends Mark | "all">({ counts, chosen, onChoose }: ChipsProps<Name>) {
  return (
    <fieldset class="chips" aria-label="Filters">
      {counts.map(([name, number]) => (
        <button
          key={name}
          type="button"
          class={number === 0 ? "empty" : ""}
          aria-pressed={name === chosen}
          onClick={() => onChoose(name === chosen ? ("all" as Name) : name)}
        >
          <b>{count(number)}</b> {name === "all" ? "all" : <Badge mark={name as Mark} />}
        </button>
      ))}
    </fieldset>
  );
}
