import type { Transport } from "../transport";
import type { Notice, Snapshot } from "../types";
import { Best } from "./best";
import { KeyedList, element, setText, type Part } from "./dom";
import { Heading } from "./heading";
import { Pager } from "./pager";
import { Progress } from "./progress";
import { drawnTrials } from "./summary";
import { TrialTable } from "./trial-table";

function duration(seconds: number): string {
  const minutes = Math.floor(seconds / 60);
  const padded = (value: number): string => String(value % 60).padStart(2, "0");
  if (minutes >= 60) return `${Math.floor(minutes / 60)}h ${padded(minutes)}m`;
  return minutes ? `${minutes}m ${padded(seconds)}s` : `${seconds}s`;
}

function notice(): Part<Notice> {
  const node = element("div", "tm-message tm-notice");
  return {
    node,
    update({ level, text }) {
      node.dataset.level = level;
      setText(node, level === "warning" ? `Warning: ${text}` : text);
    },
  };
}

/** One run of one experiment. */
export class ExperimentView implements Part<Snapshot> {
  readonly node = element("div", "tm-experiment");
  private readonly facts = element("div", "tm-facts");
  private readonly empty = element("div", "tm-empty", "No trials have started.");
  private readonly notices: KeyedList<Notice>;
  private readonly parts: Part<Snapshot>[];

  constructor(snapshot: Snapshot, transport: Transport) {
    const heading = new Heading(snapshot, transport);
    const progress = new Progress();
    const best = new Best();
    const table = new TrialTable(transport);
    const pager = new Pager(transport);
    const notices = element("div", "tm-notices");
    this.notices = new KeyedList<Notice>(notices, (_, index) => String(index), notice);
    this.parts = [heading, progress, best, table, pager];
    this.node.setAttribute("role", "group");
    this.node.setAttribute("aria-label", snapshot.name);
    this.node.append(
      element("div", "tm-overview", heading.node, progress.node, best.node, notices),
      table.node,
      this.empty,
      element("div", "tm-footer", this.facts, pager.node),
    );
  }

  update(snapshot: Snapshot): void {
    for (const part of this.parts) part.update(snapshot);
    this.notices.update(snapshot.notices);
    this.empty.hidden = drawnTrials(snapshot) > 0;
    setText(this.facts, [`${duration(snapshot.elapsed)} elapsed`, snapshot.cluster].filter(Boolean).join(" · "));
  }
}
