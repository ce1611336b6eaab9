import { element, setText, type Part } from "./dom";

/** A trial's error: the user's own line and the exception at once, the traceback on request. */
export class Failure implements Part<string | null> {
  private readonly cause = element("pre", "tm-cause");
  private readonly traceback = element("pre", "tm-traceback");
  private readonly details = element("details", "", element("summary", "", "Traceback"), this.traceback);
  readonly node = element("div", "tm-failure", this.cause, this.details);

  update(error: string | null): void {
    const [cause = "", ...rest] = (error ?? "").split("\n\n");
    const traceback = rest.join("\n\n").trimEnd();
    this.node.hidden = !error;
    this.details.hidden = !traceback;
    setText(this.cause, cause);
    setText(this.traceback, traceback);
  }
}
