// A camera at one instant: it projects points to the stage's CSS pixels, and pixels to rays.

import { add, along, axesOf, dot, mix, radians, scale, sub } from "../vectors.js";

export class Eye {
  /** `ahead` is where it looks, and `up` is up in the picture. Nothing nearer than `near` is drawn. */
  constructor({ position, ahead, up, fov, near, width, height }) {
    Object.assign(this, { position, ahead, up, fov, near, width, height });
    this.axes = [axesOf(this)[0], scale(up, -1), ahead]; // right, down and forward
    this.focal = height / 2 / Math.tan(radians(fov) / 2);
  }

  /** As the viewer takes it, with `density` pixels to a CSS pixel. */
  fields(density = 1) {
    const { position, ahead, up, fov, near } = this;
    const [width, height] = [this.width, this.height].map((side) => Math.max(1, Math.round(side * density)));
    return { position, ahead, up, fov, near, width, height };
  }

  local(point) {
    const offset = sub(point, this.position);
    return this.axes.map((axis) => dot(axis, offset));
  }

  #pixel([x, y, z]) {
    return [(this.focal * x) / z + this.width / 2, (this.focal * y) / z + this.height / 2, z];
  }

  /** x, y and depth, or null behind the camera. */
  project(point) {
    const local = this.local(point);
    return local[2] > 0 ? this.#pixel(local) : null;
  }

  /** The two ends in pixels of the part of a line that is in front of the camera, or null. */
  segment(from, to) {
    const [a, b] = [this.local(from), this.local(to)].sort((p, q) => p[2] - q[2]);
    const nearest = 1e-3 * b[2];
    if (b[2] <= 0) return null;
    return [a[2] < nearest ? mix(a, b, (nearest - a[2]) / (b[2] - a[2])) : a, b].map((p) => this.#pixel(p));
  }

  /** The direction through a pixel, with a depth of 1. */
  ray([x, y]) {
    return along(this.ahead, this.axes, [(x - this.width / 2) / this.focal, (y - this.height / 2) / this.focal, 0]);
  }

  /** The 3 × 4 matrix from a point to its pixel times its depth, and its depth. */
  projection() {
    const [right, down, forward] = this.axes;
    const rows = [
      add(scale(right, this.focal), forward, this.width / 2),
      add(scale(down, this.focal), forward, this.height / 2),
      forward,
    ];
    return rows.map((row) => [...row, -dot(row, this.position)]);
  }
}
