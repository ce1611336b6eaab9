import type { Transport } from "../transport";
import type { Snapshot, TrialRow } from "../types";
import { Badge } from "./badge";
import { Controls } from "./controls";
import { KeyedList, element, setClippedText, setText, type Part } from "./dom";
import { Failure } from "./failure";
import { valueOf } from "./summary";

/** Trial, state, step and the buttons. */
const FIXED_COLUMNS = 4;

interface Column {
  group: "config" | "metrics";
  name: string;
}

interface Cell extends Column {
  text: string;
  objective: boolean;
}

interface Row {
  trial: TrialRow;
  snapshot: Snapshot;
}

function cells(snapshot: Snapshot, textOf: (column: Column) => string): Cell[] {
  return [
    ...snapshot.parameters.map((name): Column => ({ group: "config", name })),
    ...snapshot.metrics.map((name): Column => ({ group: "metrics", name })),
  ].map((column) => ({
    ...column,
    text: textOf(column),
    objective: column.group === "metrics" && column.name === snapshot.metric,
  }));
}

function cellList(tag: "th" | "td", row: HTMLElement, after: HTMLElement): KeyedList<Cell> {
  const create = ({ group }: Cell): Part<Cell> => {
    const value = element("span", "tm-value");
    const node = element(tag, `tm-${group}-cell`, value);
    return {
      node,
      update({ text, objective }) {
        node.classList.toggle("tm-objective", objective);
        setClippedText(value, text);
      },
    };
  };
  return new KeyedList<Cell>(row, ({ group, name }) => `${group}/${name}`, create, after);
}

/** A trial's row, and one below it for its workers, its error and for what became of a click. */
class TrialRows implements Part<Row> {
  readonly node = element("tbody", "tm-trial");
  private readonly badge = new Badge();
  private readonly reason = element("span", "tm-reason");
  private readonly step = element("td", "tm-step");
  private readonly failure = new Failure();
  private readonly workers = element("div", "tm-workers");
  private readonly below = element("td");
  private readonly controls: Controls;
  private readonly cells: KeyedList<Cell>;

  constructor({ trial, snapshot }: Row, transport: Transport) {
    this.controls = new Controls({ name: snapshot.name, run: snapshot.run, trial: trial.id }, transport);
    const id = element("th", "tm-id", String(trial.id));
    id.scope = "row";
    const state = element("td", "", element("div", "tm-status", this.badge.node, " ", this.reason));
    const row = element("tr", "tm-row", id, state, this.step, element("td", "tm-actions", this.controls.node));
    this.cells = cellList("td", row, this.step);
    this.below.append(element("div", "tm-below", this.workers, this.controls.feedback.node, this.failure.node));
    this.node.dataset.trial = String(trial.id);
    this.node.append(row, element("tr", "tm-row-below", this.below));
  }

  update({ trial, snapshot }: Row): void {
    const values = cells(snapshot, ({ group, name }) => valueOf(trial[group], name) ?? "");
    this.node.classList.toggle("tm-leader", trial.id === snapshot.best?.id);
    this.badge.update(trial.state);
    // A running trial that offers Resume has been asked to pause, and its reason says what it waits for.
    const plainlyRunning = trial.state === "RUNNING" && !trial.actions.includes("resume");
    setClippedText(this.reason, plainlyRunning ? "" : trial.reason);
    setText(this.step, snapshot.steps === null ? `${trial.iteration}` : `${trial.iteration} / ${snapshot.steps}`);
    this.cells.update(values);
    this.controls.update(trial.actions);
    this.below.colSpan = FIXED_COLUMNS + values.length;
    this.workers.hidden = trial.workers.length === 0;
    setText(this.workers, trial.workers.join("\n"));
    this.failure.update(trial.state === "FAILED" ? trial.error : null);
  }
}

/** One page of trials. */
export class TrialTable implements Part<Snapshot> {
  readonly node = element("div", "tm-scroll");
  private readonly headers: KeyedList<Cell>;
  private readonly rows: KeyedList<Row>;
  private offset = 0;

  constructor(transport: Transport) {
    const step = element("th", "tm-step", "Step");
    const actions = element("th", "tm-actions");
    actions.setAttribute("aria-label", "Actions");
    const state = element("th", "tm-state-column", "State");
    const header = element("tr", "", element("th", "tm-id", "Trial"), state, step, actions);
    const head = element("thead", "", header);
    const table = element("table", "tm-trials", head);
    table.setAttribute("aria-label", "Trials");
    this.node.append(table);
    this.headers = cellList("th", header, step);
    this.rows = new KeyedList<Row>(
      table,
      ({ trial }) => String(trial.id),
      (row) => new TrialRows(row, transport),
      head,
    );
  }

  update(snapshot: Snapshot): void {
    this.node.hidden = snapshot.trials.length === 0;
    this.headers.update(cells(snapshot, ({ name }) => name));
    this.rows.update(snapshot.trials.map((trial) => ({ trial, snapshot })));
    if (snapshot.offset !== this.offset) this.node.scrollTop = 0;
    this.offset = snapshot.offset;
  }
}
