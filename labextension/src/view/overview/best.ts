import type { Snapshot, Summary } from "../../types";
import { copyButton } from "../controls/copy-button";
import { KeyedList, element, setClippedText, setText, type Part } from "../dom";
import { bestLabel, bestValue } from "../summary";

type Setting = [name: string, value: string];

function setting(): Part<Setting> {
  const node = element("code", "tm-setting");
  return {
    node,
    update([name, value]) {
      setClippedText(node, `${name}=${value}`);
    },
  };
}

/** The leading trial: its objective value, its config, and how it compares with the baseline. */
export class Best implements Part<Summary | Snapshot> {
  private readonly label = element("span", "tm-best-label");
  private readonly value = element("strong", "tm-best-value");
  private readonly trial = element("span", "tm-muted");
  private readonly config = element("span", "tm-config");
  private readonly settings = new KeyedList<Setting>(this.config, ([name]) => name, setting);
  private source: string | null = null;
  private readonly copy = copyButton("Copy best config", () => this.source ?? "");
  private readonly baseline = element("span", "tm-muted");
  private readonly parts = [this.label, " ", this.value, " ", this.trial, " ", this.config, this.copy, this.baseline];
  readonly node = element("div", "tm-best", ...this.parts);

  update(summary: Summary | Snapshot): void {
    const { best, metric } = summary;
    // Shown before the first result too, so that its arrival does not push the table down.
    this.node.hidden = metric === null;
    setText(this.label, bestLabel(summary));
    setText(this.value, bestValue(summary));
    const updated = "version" in summary && summary.version > 1;
    const lacking = updated ? `no ${metric ?? ""} counts yet` : `no trial has reported ${metric ?? ""}`;
    setText(this.trial, best ? `trial ${best.id}` : summary.baseline === null ? lacking : "");
    this.settings.update(Object.entries(best?.config ?? {}));
    setText(this.baseline, summary.baseline ?? "");
    this.source = "best_source" in summary ? summary.best_source : null;
    this.copy.hidden = this.source === null;
  }
}
