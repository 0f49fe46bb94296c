// Vectors are arrays of three doubles, so that a survey's large coordinates keep their precision.

export const add = (a, b, times = 1) => a.map((x, i) => x + times * b[i]);
export const sub = (a, b) => add(a, b, -1);
export const scale = (a, times) => a.map((x) => x * times);
export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
export const length = (a) => Math.hypot(...a);
export const unit = (a) => scale(a, 1 / (length(a) || 1));
export const mix = (a, b, share) => add(a, sub(b, a), share);
export const clamp = (x, least, most) => Math.min(Math.max(x, least), most);
export const radians = (angle) => (angle * Math.PI) / 180;
export const degrees = (angle) => (angle * 180) / Math.PI;

/** `start` plus each of `axes` times its amount. */
export const along = (start, axes, amounts) => axes.reduce((sum, axis, i) => add(sum, axis, amounts[i]), start);

/** `v` turned anticlockwise about the unit vector `axis`. */
export function turned(v, axis, angle) {
  const cos = Math.cos(angle);
  return along(scale(v, cos), [cross(axis, v), axis], [Math.sin(angle), dot(axis, v) * (1 - cos)]);
}

/** Right, ahead and up. `ahead` is made level, or replaced if it is along `up`. */
export function axesOf({ up, ahead }) {
  const side = [ahead, [0, 0, 1], [0, 1, 0]].map((v) => cross(v, up)).find((v) => length(v) > 1e-5);
  return [unit(side), cross(up, unit(side)), up];
}
