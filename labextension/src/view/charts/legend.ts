import { drawPoint } from "chart.js/helpers";

import { element, type Part } from "../dom";
import { markerOf } from "./layers";
import type { Palette } from "./palette";

const SIZE = 12;
const SHARPNESS = 3;

export type Key = [state: string, palette: Palette];

/** A state's marker, drawn as the chart draws it, and its name. */
export function legendKey([state]: Key): Part<Key> {
  const swatch = element("canvas");
  return {
    node: element("span", "tm-key", swatch, state.toLowerCase()),
    update([, { colors }]) {
      const { hue, shape, rotation = 0, hollow } = markerOf(state);
      swatch.width = swatch.height = SIZE * SHARPNESS;
      const context = swatch.getContext("2d");
      if (!context) return;
      context.scale(SHARPNESS, SHARPNESS);
      Object.assign(context, {
        fillStyle: hollow ? "transparent" : colors[hue],
        strokeStyle: colors[hue],
        lineWidth: 1.5,
      });
      const radius = shape === "circle" ? 3.5 : 4.5;
      drawPoint(context, { pointStyle: shape, rotation, radius, borderWidth: hollow ? 1.5 : 0 }, SIZE / 2, SIZE / 2);
    },
  };
}
