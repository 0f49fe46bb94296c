// Draws lines and marks over the picture, at points of the scene.

import { add, along, axesOf, dot, scale, sub } from "../vectors.js";

export const ACCENT = "#6ea8ff";
export const WARM = "#ffb454";
export const AXES = ["#ff6b6b", "#6ea8ff", "#7ddc7d"]; // right, ahead and up: an export's x, z and y

export class Pen {
  constructor(canvas, eye) {
    const { width, height } = eye.fields(devicePixelRatio);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    Object.assign(this, { eye, context: canvas.getContext("2d") });
    this.context.setTransform(width / eye.width, 0, 0, height / eye.height, 0, 0);
    this.context.clearRect(0, 0, eye.width, eye.height);
    this.context.lineCap = this.context.lineJoin = "round";
  }

  /** Each of `lines` is a list of points. A dark edge keeps them visible on a pale scene. */
  lines(lines, colour, { width = 1.5, opacity = 1 } = {}) {
    const { context, eye } = this;
    context.beginPath();
    for (const line of lines) {
      for (let i = 1; i < line.length; i++) {
        const ends = eye.segment(line[i - 1], line[i]);
        if (ends) (context.moveTo(ends[0][0], ends[0][1]), context.lineTo(ends[1][0], ends[1][1]));
      }
    }
    Object.assign(context, { strokeStyle: "#0006", lineWidth: width + 1.5, globalAlpha: opacity }).stroke();
    Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
    context.globalAlpha = 1;
  }

  /** A disc with a short label in it. */
  mark(point, colour, label = "") {
    const [{ context }, pixel] = [this, this.eye.project(point)];
    if (!pixel) return;
    context.beginPath();
    context.arc(pixel[0], pixel[1], label ? 9 : 4, 0, 2 * Math.PI);
    Object.assign(context, { fillStyle: colour, strokeStyle: "#000a", lineWidth: 1 }).fill();
    context.stroke();
    Object.assign(context, { fillStyle: "#111", font: "600 11px system-ui", textAlign: "center" });
    context.fillText(label, pixel[0], pixel[1] + 4);
  }

  label(point, text) {
    const [{ context }, pixel] = [this, this.eye.project(point)];
    if (!pixel) return;
    Object.assign(context, { font: "600 12px system-ui", textAlign: "center", fillStyle: "#17191de6" });
    const width = context.measureText(text).width + 12;
    context.beginPath();
    context.roundRect(pixel[0] - width / 2, pixel[1] - 26, width, 20, 5);
    context.fill();
    Object.assign(context, { fillStyle: "#fff" }).fillText(text, pixel[0], pixel[1] - 12);
  }

  /** The floor round `centre`, in squares of a round number of metres. */
  grid(alignment, centre, radius, metresPerUnit) {
    const [right, ahead] = axesOf(alignment);
    const power = 10 ** Math.floor(Math.log10((radius * metresPerUnit) / 3)) / metresPerUnit;
    const step = power * [5, 2, 1].find((factor) => factor * power <= radius / 2.999);
    const middle = [right, ahead].map((axis) => step * Math.round(dot(sub(centre, alignment.zero), axis) / step));
    const [origin, reach] = [along(alignment.zero, [right, ahead], middle), Math.ceil((2 * radius) / step)];
    const rings = [[], [], []]; // fainter outwards
    for (let i = -reach; i <= reach; i++) {
      for (let j = -reach; j < reach; j++) {
        const ring = rings[Math.floor(3 * (Math.hypot(i, j + 0.5) / reach) ** 2)];
        const square = (axes) => [j, j + 1].map((k) => along(origin, axes, [i * step, k * step]));
        ring?.push(square([right, ahead]), square([ahead, right]));
      }
    }
    rings.forEach((ring, i) => this.lines(ring, "#fff", { width: 0.75, opacity: [0.55, 0.35, 0.15][i] }));
    axesOf(alignment).forEach((axis, i) =>
      this.lines([[alignment.zero, add(alignment.zero, axis, 2 * step)]], AXES[i]),
    );
  }
}

/** The edges of a camera's pyramid, `size` long. */
export function frustum({ position, axes, slopes: [x, y] }, size) {
  const corners = [-1, 1, 1, -1].map((side, i) => [side * x, i < 2 ? -y : y, 1]);
  const [a, b, c, d] = corners.map((corner) => along(position, axes, scale(corner, size / Math.hypot(x, y, 1))));
  return [
    [a, b, c, d, a, position, b],
    [c, position, d],
  ];
}
