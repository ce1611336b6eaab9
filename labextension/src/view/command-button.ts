import type { Action, Command } from "../types";
import type { Context } from "./context";
import { button, element, named, setDisabled, setFlag, setText } from "./dom";
import type { Feedback } from "./feedback";

export const WORDS: Record<Action, { idle: string; busy: string }> = {
  resume: { idle: "Resume", busy: "Resuming…" },
  pause: { idle: "Pause", busy: "Pausing…" },
  retry: { idle: "Retry", busy: "Retrying…" },
  kill: { idle: "Kill", busy: "Killing…" },
  extend: { idle: "Apply", busy: "Applying…" },
  delete: { idle: "Delete", busy: "Deleting…" },
};

export interface Errand {
  action: Action;
  /** The button's accessible name, which stays the same while it is busy. */
  name: string;
  /** The rest of the command, or null if there is nothing to send. */
  details(): Omit<Command, "action"> | null;
  onDone?(): void;
}

/** Sends a command, shows that it is under way, and then shows its result or its error. */
export class CommandButton {
  private readonly label = element("span", "tm-button-label");
  readonly node = button("tm-button", this.label, (event) => {
    // The second half of a double click on Pause could land on the Resume that replaces it.
    if (event.detail < 2) this.send();
  });
  private busy = false;

  constructor(
    readonly errand: Errand,
    private readonly context: Context,
    private readonly feedback: Feedback,
  ) {
    this.node.dataset.action = errand.action;
    this.node.title = errand.name;
    named(this.node, errand.name);
    this.paint();
  }

  paint(): void {
    setDisabled(this.node, this.busy || this.context.lost);
    setFlag(this.node, "aria-busy", this.busy && !this.context.lost);
    setText(this.label, WORDS[this.errand.action][this.busy && !this.context.lost ? "busy" : "idle"]);
  }

  private send(): void {
    const { context, errand, feedback } = this;
    const details = errand.details();
    if (!details) return;
    const place = context.toast.placeFor(this.node);
    feedback.clear();
    this.busy = true;
    this.paint();
    context.transport.send({ action: errand.action, ...details }, (answer) => {
      // A command that waits may still go through, and a second click would have it done twice.
      this.busy = answer.status === "waiting";
      this.paint();
      if (answer.status !== "done") {
        (feedback.node.isConnected ? feedback : context.strayFeedback).show(errand.name, answer);
        return;
      }
      for (const shown of [feedback, context.strayFeedback]) shown.show(errand.name, answer);
      errand.onDone?.();
      context.toast.show(answer.message || `${errand.name}: done.`, place);
    });
  }
}
