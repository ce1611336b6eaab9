import type { Importance } from "../../types";
import type { Figure, Scene } from "./figure";
import { axis } from "./layers";

const ROW = 22;
const NAME_ROOM = 170;

function percent(share: number): string {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`;
}

/** A bar for each hyperparameter. */
export function importance({ shares }: Importance, scene: Scene): Figure {
  const { colors } = scene.palette;
  const title = `share of the variation in ${scene.snapshot.metric ?? "the objective"}`;
  const longest = Math.max(0, ...shares.map(([name]) => name.length));
  const left = Math.min(NAME_ROOM, longest * 7 + 16);
  return {
    x: { ...axis(title, scene, { callback: percent, maxTicksLimit: 6 }), min: 0 },
    y: { type: "linear", display: false, reverse: true, offset: false, min: -0.5, max: shares.length - 0.5 },
    layers: [
      {
        type: "bar",
        indexAxis: "y",
        data: shares.map(([, share], y) => ({ x: [0, share], y })),
        backgroundColor: colors.blue,
        barThickness: shares.length > 5 ? ROW - 8 : ROW,
        borderRadius: 2,
      },
    ],
    marks: shares.map(([name, share], y) => ({
      trial: null,
      points: [
        { x: 0, y },
        { x: share, y },
      ],
      tip: () => [name, `${percent(share)} of the variation`],
    })),
    states: [],
    height: shares.length * ROW + 50,
    padding: { left, right: 44, top: 6 },
    annotate(pen) {
      shares.forEach(([name, share], y) => {
        const [start, end] = [pen.at({ x: 0, y }), pen.at({ x: share, y })];
        pen.write(name, { ...start, x: start.x - 8 }, { align: "right", color: colors.text, width: left - 8 });
        pen.write(percent(share), { ...end, x: end.x + 6 }, { align: "left", color: colors.text, bold: true });
      });
    },
  };
}
