/// <reference lib="dom" />
import { useEffect, useState } from "preact/hooks";

const MIN_PAUSE_MS = 1000;
const MAX_PAUSE_MS = 5000;
/** The pause grows with the time that an answer took, so that a large fleet's page does not keep its master busy. */
const PAUSE_FACTOR = 10;

export interface Health {
  host: string;
  phase: string;
  version: string;
  uptime_seconds: number;
  ready: boolean;
  checks: { name: string; ok: boolean; affects: string; detail: string }[];
  members: { name: string; state: string }[] | undefined;
}

export interface Polled<Data> {
  /** The last answer, which stays when a later question fails. */
  data?: Data;
  answeredAt?: Date;
  error?: string;
}

async function ask<Data>(path: string): Promise<Data> {
  const response = await fetch(`api/${path}`).catch(() => {
    throw new Error("brine-fleet serve has stopped");
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

/** Asks the server again and again, while the page can be seen. */
export function usePolled<Data>(path: string): Polled<Data> {
  const [state, setState] = useState<Polled<Data>>({});
  useEffect(() => {
    let isWanted = true;
    void (async () => {
      while (isWanted) {
        const askedAt = performance.now();
        if (!document.hidden) {
          await ask<Data>(path).then(
            (data) => isWanted && setState({ data, answeredAt: new Date() }),
            (error: Error) => isWanted && setState((last) => ({ ...last, error: error.message })),
          );
        }
        const pauseMs = Math.min(MAX_PAUSE_MS, Math.max(MIN_PAUSE_MS, (performance.now() - askedAt) * PAUSE_FACTOR));
        await new Promise((resolve) => setTimeout(resolve, pauseMs));
      }
    })();
    return () => {
      isWanted = false;
    };
  }, [path]);
  return state;
}
