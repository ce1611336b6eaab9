/** Panels in the main area: one tab for each experiment, which comes back after a reload. */

import type { ILayoutRestorer, JupyterFrontEnd } from "@jupyterlab/application";
import { MainAreaWidget, WidgetTracker } from "@jupyterlab/apputils";
import { UUID } from "@lumino/coreutils";

import type { Place } from "./api";
import { tuneIcon } from "./icon";
import type { Overview } from "./overview";
import { ServedPanel } from "./served-panel";

const OPEN = "tune-magic:open";

function nameOf({ store, name }: Place): string {
  return [store, name].filter(Boolean).join("/");
}

/** Returns the function that opens one. */
export function addTabs(
  app: JupyterFrontEnd,
  overview: Overview,
  restorer: ILayoutRestorer | null,
): (place: Place) => void {
  const tracker = new WidgetTracker<MainAreaWidget<ServedPanel>>({ namespace: "tune-magic" });

  function create(place: Place): MainAreaWidget<ServedPanel> {
    const content = new ServedPanel(overview, place);
    const tab = new MainAreaWidget({ content });
    content.addClass("tm-tab");
    content.title.label = place.name ?? "Experiments";
    content.title.caption = nameOf(place);
    content.title.icon = tuneIcon;
    tab.toolbar.hide();
    tab.id = `tune-magic-${UUID.uuid4()}`;
    void tracker.add(tab);
    // Notebook 7's main area holds just its one document.
    app.shell.add(tab, app.name === "Jupyter Notebook" ? "right" : "main");
    return tab;
  }

  app.commands.addCommand(OPEN, {
    label: "Open Experiment",
    execute: ({ store, name }) => {
      if (typeof store !== "string") return;
      const place = { store, name: typeof name === "string" ? name : null, run: null };
      const tab = tracker.find(({ content }) => nameOf(content.place) === nameOf(place)) ?? create(place);
      app.shell.activateById(tab.id);
    },
  });
  void restorer?.restore(tracker, {
    command: OPEN,
    args: ({ content }) => ({ store: content.place.store, name: content.place.name }),
    name: ({ content }) => nameOf(content.place),
  });
  return ({ store, name }) => void app.commands.execute(OPEN, { store, name });
}
