import type { Mark, Pen, Point } from "./figure";

const REACH_PX = 14;

/** A mark, and one of its points. */
export interface Spot {
  mark: Mark;
  index: number;
}

/** How far `point` is from the segment, and whether it is nearer to the segment's far end. */
function measure(point: Point, from: Point, to: Point): [distance: number, far: boolean] {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const along = ((point.x - from.x) * dx + (point.y - from.y) * dy) / (dx * dx + dy * dy || 1);
  const share = Math.max(0, Math.min(1, along));
  return [Math.hypot(from.x + share * dx - point.x, from.y + share * dy - point.y), share > 0.5];
}

/** The mark under the pointer. Chart.js finds only points, and a line is pointed at between them too. */
export function nearest(pointer: Point, marks: Mark[], pen: Pen): Spot | null {
  let found: Spot | null = null;
  let least = REACH_PX;
  for (const mark of marks) {
    const pixels = mark.points.map((point) => pen.at(point));
    for (const [index, from] of pixels.entries()) {
      const next = pixels[index + 1];
      const [distance, far] = measure(pointer, from, next && Number.isFinite(next.x + next.y) ? next : from);
      if (distance < least) [least, found] = [distance, { mark, index: far ? index + 1 : index }];
    }
  }
  return found;
}
