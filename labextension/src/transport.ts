/** All that the view knows about where its data comes from and where its clicks go. */

import type { Command, Query, View } from "./types";

export interface Reading {
  /** The last view that could be read. */
  view: View | null;
  /** Why the source cannot be read or reached, while that is so. The view then disables its buttons. */
  error: string | null;
  /** When `view` was last known to be true, in milliseconds since 1970. Set together with `error`. */
  since: number | null;
  /** Where views share one query: what another view asked for. This one takes each such object over, once. */
  query?: Query;
  /** Why the latest query has no answer yet, once that takes long. */
  delay?: string;
}

/** `waiting` is not final: the command may still be carried out, and then a final answer follows. */
export interface Answer {
  status: "done" | "failed" | "waiting";
  message: string;
}

export interface Transport {
  /** Calls `listener` now, and with every later reading. */
  watch(listener: (reading: Reading) => void): void;
  /** From now on, read with this query. The first reading comes at once. */
  ask(query: Query): void;
  send(command: Command, onAnswer: (answer: Answer) => void): void;
  /** Read now. Only where updates may fail to arrive by themselves: the view then shows a Refresh button. */
  refresh?: () => void;
}
