import type { Summary } from "../types";
import { CommandButton } from "./command-button";
import type { Context } from "./context";
import { element } from "./dom";
import { Drawer } from "./drawer";

/** The one action that cannot be undone, and so the one that asks first. */
export class Deletion {
  readonly drawer: Drawer;
  private readonly confirm: CommandButton;

  constructor({ name, run }: Summary, context: Context) {
    const drawer = new Drawer("Delete", context, () => {
      drawer.cancel.focus();
    });
    const onDone = (): void => {
      drawer.close();
      if (context.query.run === run) context.switchRun(null);
    };
    const details = () => ({ name, run });
    this.drawer = drawer;
    this.confirm = new CommandButton(
      { action: "delete", name: "Delete for good", details, onDone },
      context,
      drawer.feedback,
    );
    const question = `Delete run ${run} of ${name}, with its results, logs and checkpoints? This cannot be undone.`;
    drawer.node.dataset.level = "error";
    drawer.node.append(
      element("span", "tm-question", question),
      this.confirm.node,
      drawer.cancel,
      drawer.feedback.node,
    );
  }

  update({ actions }: Summary): void {
    this.drawer.offer(actions.includes("delete"));
    this.confirm.paint();
  }
}
