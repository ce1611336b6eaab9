/** Telling of a run's end, or of its halt. */

import { Notification } from "@jupyterlab/apputils";

import { bestValue } from "../view/summary";
import { counted } from "../view/wording";
import type { Entry, Place } from "./api";
import { keyOf, placeOf, type Overview } from "./overview";

const GOOD_NEWS_MS = 10_000;

/** What to say of a run that was RUNNING. A pause is the user's own doing, and no news. */
function news({ summary, disk_full }: Entry): [Notification.TypeOptions, string] | null {
  const { name, state, reason, counts } = summary;
  if (state === "FAILED") return ["error", `${name} has failed. ${reason}`];
  if (state === "INTERRUPTED") return ["warning", `${name} was interrupted. Resume it to go on.`];
  if (state === "PAUSED" && disk_full) return ["warning", `${name} is paused, as the disk is full.`];
  if (state !== "DONE") return null;
  const best = bestValue(summary);
  const parts = [`${name} is done.`];
  if (best) parts.push(`Best ${best}.`);
  if (counts.FAILED) parts.push(`${counted(counts.FAILED, "trial")} failed.`);
  if (counts.KILLED) parts.push(`${counted(counts.KILLED, "trial")} killed.`);
  return ["success", parts.join(" ")];
}

export function notifyOfEndings(overview: Overview, open: (place: Place) => void): void {
  let running = new Map<string, number>();
  const standing = new Map<string, string>();
  overview.changed.connect(() => {
    const before = running;
    running = new Map();
    for (const entry of overview.entries) {
      const key = keyOf(entry);
      if (entry.summary.state === "RUNNING") {
        running.set(key, entry.summary.run);
        const outdated = standing.get(key);
        if (outdated !== undefined) Notification.dismiss(outdated);
        standing.delete(key);
        continue;
      }
      const told = before.get(key) === entry.summary.run && news(entry);
      if (!told) continue;
      const [type, message] = told;
      const callback = (): void => {
        open(placeOf(entry));
      };
      const autoClose = type === "success" && GOOD_NEWS_MS;
      standing.set(key, Notification.emit(message, type, { autoClose, actions: [{ label: "Open", callback }] }));
    }
  });
}
