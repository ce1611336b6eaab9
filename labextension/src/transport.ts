/** All that the view knows about where its data comes from and where its clicks go. */

import type { Action, View } from "./types";

export interface Reading {
  /** The last view that could be read. */
  view: View | null;
  /** Why the latest read failed, if it did. */
  error: string | null;
}

export interface Target {
  name: string;
  run: number;
  trial: number | null;
}

export type Command = ({ type: "act"; action: Action } & Target) | { type: "page"; offset: number };

/** `waiting` is not final: the command may still be carried out, and then a final answer follows. */
export type Answer = { status: "done" } | { status: "failed" | "waiting"; message: string };

export interface Transport {
  /** Calls `listener` now, and with every later reading. */
  watch(listener: (reading: Reading) => void): void;
  send(command: Command, onAnswer: (answer: Answer) => void): void;
}
