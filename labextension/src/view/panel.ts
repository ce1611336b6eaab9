import type { Reading, Transport } from "../transport";
import type { Listing, Snapshot } from "../types";
import { KeyedList, element, setText } from "./dom";
import { ExperimentView } from "./experiment";
import { ListingView } from "./listing";

/** The whole view. It knows nothing of widgets or kernels, only its transport. */
export class Panel {
  private readonly problem = element("div", "tm-message tm-problem");
  readonly node = element("div", "tm-panel", this.problem);
  private readonly experiment: KeyedList<Snapshot>;
  private readonly listing: KeyedList<Listing>;
  private readonly lifetime = new AbortController();
  private latest: Reading = { view: null, error: null };
  private pressed = false;
  private releaseTimer?: number;

  constructor(transport: Transport) {
    this.problem.dataset.level = "error";
    this.problem.setAttribute("role", "alert");
    // Keyed by run, because buttons are bound to the run that they were made for.
    this.experiment = new KeyedList<Snapshot>(
      this.node,
      ({ name, run }) => `${name}@${run}`,
      (snapshot) => new ExperimentView(snapshot, transport),
      this.problem,
    );
    this.listing = new KeyedList<Listing>(
      this.node,
      ({ store }) => store,
      () => new ListingView(transport),
      this.problem,
    );
    this.holdStillWhilePressed();
    transport.watch((reading) => {
      this.latest = reading;
      if (!this.pressed) this.paint();
    });
  }

  dispose(): void {
    this.lifetime.abort();
    window.clearTimeout(this.releaseTimer);
    this.node.remove();
  }

  private paint(): void {
    const { view, error } = this.latest;
    this.problem.hidden = error === null;
    setText(this.problem, error === null ? "" : `${view ? "Not up to date" : "Nothing to show"}: ${error}`);
    this.experiment.update(view?.kind === "experiment" ? [view] : []);
    this.listing.update(view?.kind === "listing" ? [view] : []);
  }

  /** A click is lost if its button moves between press and release, as when a trial above it fails. */
  private holdStillWhilePressed(): void {
    const options = { signal: this.lifetime.signal, capture: true };
    const press = ({ button, target }: PointerEvent): void => {
      window.clearTimeout(this.releaseTimer);
      this.pressed = button === 0 && target instanceof Element && target.closest("button, summary") !== null;
    };
    const release = (): void => {
      if (!this.pressed) return;
      // The click event comes after the release.
      this.releaseTimer = window.setTimeout(() => {
        this.pressed = false;
        this.paint();
      });
    };
    this.node.addEventListener("pointerdown", press, options);
    for (const type of ["pointerup", "pointercancel", "contextmenu"]) window.addEventListener(type, release, options);
    window.addEventListener("blur", release, { signal: options.signal });
  }
}
