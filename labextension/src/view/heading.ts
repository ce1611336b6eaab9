import type { Transport } from "../transport";
import type { Summary } from "../types";
import { Badge } from "./badge";
import { Controls } from "./controls";
import { element, setClippedText, setText, type Part } from "./dom";

/** One run's name, its state with the reason, and its buttons. */
export class Heading implements Part<Summary> {
  readonly node: HTMLElement;
  private readonly run = element("span", "tm-muted");
  private readonly badge = new Badge();
  private readonly reason = element("span", "tm-reason");
  private readonly controls: Controls;

  constructor({ name, run }: Summary, transport: Transport) {
    this.controls = new Controls({ name, run, trial: null }, transport);
    const title = element("div", "tm-title", element("strong", "tm-name", name), " ", this.run, " ");
    title.append(this.badge.node, " ", this.reason);
    this.node = element("div", "tm-heading", title, this.controls.node, this.controls.feedback.node);
  }

  update(summary: Summary): void {
    setText(this.run, summary.state === "UNREADABLE" ? "" : `run ${summary.run}`);
    this.badge.update(summary.state);
    setClippedText(this.reason, summary.reason);
    this.controls.update(summary.actions);
  }
}
