import type { Summary } from "../types";

export function plural(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Such as "accuracy = 0.97", or nothing. */
export function bestValue({ best, metric }: Summary): string {
  return best && metric !== null && Object.hasOwn(best.metrics, metric)
    ? `${metric} = ${best.metrics[metric] ?? ""}`
    : "";
}
