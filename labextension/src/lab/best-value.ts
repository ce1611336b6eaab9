import type { Summary } from "../types";
import { objectiveValue } from "../view/summary";

/** Such as "accuracy = 0.97", or nothing. */
export function bestValue(summary: Summary): string {
  const value = objectiveValue(summary);
  return value === undefined ? "" : `${summary.metric ?? ""} = ${value}`;
}
