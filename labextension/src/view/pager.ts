import type { Transport } from "../transport";
import type { Snapshot } from "../types";
import { element, setText, type Part } from "./dom";
import { Feedback } from "./feedback";
import { drawnTrials } from "./summary";

const STEPS = ["First", "Previous", "Next", "Last"] as const;
type Step = (typeof STEPS)[number];

/** Moves through the pages of trials. Hidden while they all fit on one. */
export class Pager implements Part<Snapshot> {
  private readonly position = element("span", "tm-position");
  private readonly feedback = new Feedback();
  private readonly buttons = new Map<Step, HTMLElement>();
  private readonly destinations = new Map<Step, number>();
  readonly node = element("div", "tm-pager", this.position);

  constructor(private readonly transport: Transport) {
    for (const step of STEPS) {
      const button = element("button", "tm-button", step);
      button.setAttribute("aria-label", `${step} page`);
      button.addEventListener("click", () => {
        this.turn(step, button);
      });
      this.buttons.set(step, button);
    }
    this.node.append(...this.buttons.values(), this.feedback.node);
  }

  update(snapshot: Snapshot): void {
    const { offset, page_size: size } = snapshot;
    const drawn = drawnTrials(snapshot);
    const last = Math.max(0, Math.ceil(drawn / size) - 1) * size;
    const offsets: Record<Step, number> = {
      First: 0,
      Previous: Math.max(0, offset - size),
      Next: Math.min(last, offset + size),
      Last: last,
    };
    this.node.hidden = last === 0 && offset === 0;
    setText(this.position, `Page ${Math.floor(offset / size) + 1} of ${last / size + 1}`);
    this.destinations.clear();
    for (const [step, button] of this.buttons) {
      if (offsets[step] !== offset) this.destinations.set(step, offsets[step]);
      button.setAttribute("aria-disabled", String(offsets[step] === offset));
    }
  }

  private turn(step: Step, button: HTMLElement): void {
    const offset = this.destinations.get(step);
    if (offset === undefined) return;
    this.feedback.clear();
    button.setAttribute("aria-busy", "true");
    this.transport.send({ type: "page", offset }, (answer) => {
      button.removeAttribute("aria-busy");
      this.feedback.show(`${step} page`, answer);
    });
  }
}
