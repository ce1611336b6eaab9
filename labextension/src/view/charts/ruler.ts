import type { Axis } from "../../types";
import { decimal } from "../wording";

const MOST_TICKS = 6;
const MOST_CATEGORIES = 12;

/** One axis of the parallel coordinates. Heights go from 0 to 1. */
export interface Ruler {
  height(value: number): number;
  text(value: number): string;
  ticks: number[];
}

function roundNumbers(low: number, high: number): number[] {
  if (low === high) return [low];
  const least = (high - low) / (MOST_TICKS - 1);
  const unit = 10 ** Math.floor(Math.log10(least));
  const step = unit * ([1, 2, 5].find((factor) => unit * factor >= least) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function roundPowers(low: number, high: number): number[] {
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const stride = Math.max(1, Math.ceil((last - first) / MOST_TICKS));
  const powers = Array.from(
    { length: Math.ceil((last - first) / stride) + 1 },
    (_, index) => 10 ** (first + index * stride),
  );
  if (last - first > 2) return powers;
  const finer = powers.flatMap((power) => [power, 2 * power, 5 * power]);
  return finer.filter((_, index) => (finer[index + 1] ?? Infinity) > low && (finer[index - 1] ?? 0) < high);
}

export function rulerFor({ scale, labels }: Axis, values: number[]): Ruler {
  if (scale === "categorical") {
    const stride = Math.ceil(labels.length / MOST_CATEGORIES);
    return {
      height: (index) => (index + 0.5) / labels.length,
      text: (index) => labels[index] ?? "",
      ticks: [...labels.keys()].filter((index) => index % stride === 0),
    };
  }
  if (values.length === 0) return { height: () => NaN, text: decimal, ticks: [] };
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const logarithmic = scale === "log" && low > 0;
  const whole = values.every(Number.isInteger);
  const round = (logarithmic ? roundPowers : roundNumbers)(low, high);
  const ticks = round.filter((tick) => !whole || Math.abs(tick - Math.round(tick)) < 1e-9);
  const warp = logarithmic ? Math.log : Number;
  const [bottom, top] = [warp(Math.min(low, ...ticks)), warp(Math.max(high, ...ticks))];
  return { height: (value) => (top === bottom ? 0.5 : (warp(value) - bottom) / (top - bottom)), text: decimal, ticks };
}
