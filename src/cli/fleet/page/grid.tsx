import { useEffect, useRef, useState } from "preact/hooks";
import { visible } from "../../../util/visible-text.js";
import { count, Icon, MARKS, type Mark, sprite } from "./marks.js";

/** Up to this many minions get a tile with their name. More are cells on a canvas. */
export const MAX_TILES = 48;
const CELL_PX = { least: 7, most: 28 };
const WANTED_HEIGHT_PX = 360;

export interface Cell {
  id: string;
  mark: Mark;
}

interface Props {
  cells: Cell[];
  selected: string | undefined;
  onOpen(id: string): void;
}

export function Grid({ cells, selected, onOpen }: Props) {
  if (cells.length === 0) return <p class="muted">No minion matches.</p>;
  if (cells.length > MAX_TILES) return <DenseGrid {...{ cells, selected, onOpen }} />;
  return (
    <div class="tiles">
      {cells.map(({ id, mark }) => (
        <button
          key={id}
          type="button"
          class={MARKS[mark].tone}
          aria-current={id === selected}
          onClick={() => onOpen(id)}
        >
          <Icon mark={mark} />
          <b>{visible(id)}</b>
          <small>{MARKS[mark].word}</small>
        </button>
      ))}
    </div>
  );
}

function DenseGrid({ cells, selected, onOpen }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const [width, setWidth] = useState(0);
  const [themeChanges, setThemeChanges] = useState(0);
  // An id, so that the cursor stays on its minion when others come and go.
  const [pointed, setPointed] = useState<string>();

  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry?.contentRect.width ?? 0));
    if (frame.current) observer.observe(frame.current);
    const theme = matchMedia("(prefers-color-scheme: dark)");
    theme.onchange = () => setThemeChanges((before) => before + 1);
    return () => {
      observer.disconnect();
      theme.onchange = null;
    };
  }, []);

  const fitting = Math.floor(Math.sqrt((width * WANTED_HEIGHT_PX) / cells.length));
  // Whole device pixels keep the cells sharp.
  const stepPixels = Math.round(Math.min(CELL_PX.most, Math.max(CELL_PX.least, fitting)) * devicePixelRatio);
  const step = stepPixels / devicePixelRatio;
  const columns = Math.max(1, Math.floor(width / step));
  const rows = Math.ceil(cells.length / columns);

  useEffect(() => {
    const pen = canvas.current?.getContext("2d");
    if (!pen || width === 0) return;
    Object.assign(pen.canvas, { width: columns * stepPixels, height: rows * stepPixels });
    const sprites: Partial<Record<Mark, OffscreenCanvas>> = {};
    // A run of like cells is one fill with a repeating picture, which is far quicker than a stamp for each.
    for (let start = 0, end = 1; start < cells.length; end++) {
      const { mark } = cells[start] as Cell;
      if (cells[end]?.mark === mark && end % columns !== 0) continue;
      sprites[mark] ??= sprite(mark, stepPixels);
      pen.fillStyle = pen.createPattern(sprites[mark], "repeat") ?? "";
      pen.fillRect(
        (start % columns) * stepPixels,
        Math.floor(start / columns) * stepPixels,
        (end - start) * stepPixels,
        stepPixels,
      );
      start = end;
    }
  }, [cells, columns, rows, stepPixels, width, themeChanges]);

  const index = cells.findIndex(({ id }) => id === (pointed ?? selected));
  const cell = cells[index];
  const under = ({ offsetX, offsetY }: MouseEvent) =>
    cells[Math.floor(offsetY / step) * columns + Math.min(columns - 1, Math.floor(offsetX / step))]?.id;
  const open = (id: string | undefined) => id !== undefined && onOpen(id);

  function onKeyDown(event: KeyboardEvent): void {
    const moves: Record<string, number> = {
      ...{ ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns },
      ...{ Home: -cells.length, End: cells.length },
    };
    const move = moves[event.key];
    if (move !== undefined) setPointed(cells[Math.min(cells.length - 1, Math.max(0, index + move))]?.id);
    else if (event.key === "Enter" || event.key === " ") open(cell?.id);
    else return;
    event.preventDefault();
  }

  const px = (cellCount: number) => `${cellCount * step}px`;
  return (
    <>
      <p class="caption" aria-live="polite">
        {cell ? (
          <>
            <Icon mark={cell.mark} /> <b>{visible(cell.id)}</b> {MARKS[cell.mark].word}
          </>
        ) : (
          `${count(cells.length)} minions in the order of their ids. Point at one, or use the arrow keys and Enter.`
        )}
      </p>
      <div class="dense" ref={frame}>
        <canvas
          ref={canvas}
          tabIndex={0}
          aria-label={`Grid of ${count(cells.length)} minions. The arrow keys move, and Enter opens one.`}
          style={{ width: px(columns), height: px(width && rows) }}
          onFocus={() => cell || setPointed(cells[0]?.id)}
          onKeyDown={onKeyDown}
          onMouseMove={(event) => setPointed(under(event))}
          onMouseLeave={() => setPointed(undefined)}
          onClick={(event) => open(under(event))}
        />
        {cell && (
          <i style={{ left: px(index % columns), top: px(Math.floor(index / columns)), width: px(1), height: px(1) }} />
        )}
      </div>
    </>
  );
}
