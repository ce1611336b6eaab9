/** What a panel shows. These mirror `tune_magic/ui/view.py`. */

export type Action = "pause" | "resume" | "kill";

export interface TrialRow {
  id: number;
  state: string;
  reason: string;
  iteration: number;
  config: Record<string, string>;
  metrics: Record<string, string>;
  /** The user's own line and the exception, then a blank line, then the traceback. */
  error: string | null;
  /** For a trial with a worker set: its counts, and then the causes of its latest restarts. */
  workers: string[];
  actions: Action[];
}

export interface Notice {
  level: "info" | "warning";
  text: string;
}

export interface Summary {
  name: string;
  run: number;
  /** An experiment state, or UNREADABLE for a folder that cannot be opened. */
  state: string;
  reason: string;
  /** Planned trials. Those not drawn yet are not in `counts`. */
  total: number;
  counts: Record<string, number>;
  metric: string | null;
  mode: string | null;
  best: TrialRow | null;
  actions: Action[];
}

export interface Snapshot extends Summary {
  kind: "experiment";
  cluster: string | null;
  steps: number | null;
  /** Whole seconds of running time. */
  elapsed: number;
  notices: Notice[];
  parameters: string[];
  /** Column order; the objective comes first. */
  metrics: string[];
  /** One page, by id. */
  trials: TrialRow[];
  offset: number;
  page_size: number;
}

export interface Listing {
  kind: "listing";
  store: string;
  experiments: Summary[];
}

export type View = Snapshot | Listing;
