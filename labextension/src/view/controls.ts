import type { Target, Transport } from "../transport";
import type { Action } from "../types";
import { element, setText, type Part } from "./dom";
import { Feedback } from "./feedback";

const WORDS: Record<Action, { idle: string; busy: string }> = {
  resume: { idle: "Resume", busy: "Resuming…" },
  pause: { idle: "Pause", busy: "Pausing…" },
  kill: { idle: "Kill", busy: "Killing…" },
};

class ActionButton {
  private readonly label = element("span", "tm-button-label");
  readonly node = element("button", "tm-button", this.label);
  private offered = false;
  private busy = false;

  constructor(
    readonly action: Action,
    target: Target,
    transport: Transport,
    feedback: Feedback,
  ) {
    const name = `${WORDS[action].idle} ${target.trial === null ? "experiment" : `trial ${target.trial}`}`;
    this.node.dataset.action = action;
    this.node.title = name;
    this.node.setAttribute("aria-label", name);
    this.node.addEventListener("click", (event) => {
      // The second half of a double click on Pause could land on the Resume that replaces it.
      if (this.busy || event.detail > 1) return;
      feedback.clear();
      this.setBusy(true);
      transport.send({ type: "act", action, ...target }, (answer) => {
        this.setBusy(false);
        feedback.show(name, answer);
      });
    });
    this.setBusy(false);
  }

  offer(offered: boolean): void {
    this.offered = offered;
    this.paint();
  }

  private setBusy(busy: boolean): void {
    this.busy = busy;
    this.paint();
  }

  private paint(): void {
    const { node, busy, offered } = this;
    // A hidden button would hand the focus to the page, and the user would lose their place.
    if (!offered && node === document.activeElement) node.parentElement?.focus({ preventScroll: true });
    node.hidden = !offered;
    // Not `disabled`, which drops the focus too.
    node.setAttribute("aria-disabled", String(busy));
    node.setAttribute("aria-busy", String(busy));
    setText(this.label, WORDS[this.action][busy ? "busy" : "idle"]);
  }
}

/** The buttons of one trial or experiment. The owner places `feedback.node` where there is room for a sentence. */
export class Controls implements Part<Action[]> {
  readonly node = element("div", "tm-controls");
  readonly feedback = new Feedback();
  private readonly buttons: ActionButton[];

  constructor(target: Target, transport: Transport) {
    const actions: Action[] = ["resume", "pause", "kill"];
    this.buttons = actions.map((action) => new ActionButton(action, target, transport, this.feedback));
    this.node.tabIndex = -1;
    this.node.append(...this.buttons.map((button) => button.node));
  }

  update(actions: Action[]): void {
    for (const button of this.buttons) button.offer(actions.includes(button.action));
  }
}
