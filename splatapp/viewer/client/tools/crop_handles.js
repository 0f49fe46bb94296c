// The crop's outline, and the handles that drag its faces and its middle.

import { pixelOf } from "../camera/controls.js";
import { $, el, newGesture } from "../dom.js";
import { AXES } from "../drawing/pen.js";
import { add, along, axesOf, clamp, dot, scale, sub, unit } from "../vectors.js";

const FACES = { right: [0, 1], left: [0, -1], back: [1, 1], front: [1, -1], top: [2, 1], bottom: [2, -1] };
const MARGIN = 20; // pixels from the stage's edge
const APART = 26; // pixels between handles
const END_ON = 0.97; // A face that looks at the camera more squarely than this has no direction to drag in.

export function outline(crop) {
  const at = (...shares) =>
    along(
      crop.centre,
      axesOf(crop),
      shares.map((share, i) => (share * crop.size[i]) / 2),
    );
  const ring = (sides, point) =>
    Array.from({ length: sides + 1 }, (_, i) => (2 * Math.PI * i) / sides).map((a) => point(Math.cos(a), Math.sin(a)));
  if (crop.shape === "sphere") {
    return [(c, s) => at(c, s, 0), (c, s) => at(c, 0, s), (c, s) => at(0, c, s)].map((point) => ring(64, point));
  }
  const rim = (sides, z) => ring(sides, (c, s) => (crop.shape === "box" ? at(c - s, c + s, z) : at(c, s, z)));
  const sides = crop.shape === "box" ? 4 : 64;
  return [rim(sides, -1), rim(sides, 1), ...rim(4, -1).map((foot, i) => [foot, rim(4, 1)[i]])];
}

/** The axes whose size follows that of `axis`, which keeps a sphere or a cylinder round. */
export const tiedTo = (shape, axis) =>
  shape === "sphere" ? [0, 1, 2] : shape === "box" || axis === 2 ? [axis] : [0, 1];

/** The crop with one face moved out by `amount`. A flat face leaves the opposite one where it is. */
function withFaceMoved(crop, [axis, sign], amount, least) {
  const tied = tiedTo(crop.shape, axis);
  const side = Math.max(least, crop.size[axis] + amount * (tied.length > 1 ? 2 : 1));
  const shift = tied.length > 1 ? 0 : (sign * (side - crop.size[axis])) / 2;
  const size = crop.size.map((old, i) => (tied.includes(i) ? side : old));
  return { ...crop, size, centre: add(crop.centre, axesOf(crop)[axis], shift) };
}

/** How far along a line it passes nearest to the ray through a pixel. */
function placeOnLine(eye, pixel, start, direction) {
  const [ray, offset] = [unit(eye.ray(pixel)), sub(eye.position, start)];
  const cos = dot(ray, direction);
  return (dot(offset, direction) - cos * dot(offset, ray)) / Math.max(1 - cos * cos, 1e-3);
}

const faceOf = (crop, [axis, sign]) => {
  const outward = scale(axesOf(crop)[axis], sign);
  return [add(crop.centre, outward, crop.size[axis] / 2), outward];
};

export function cropHandles(session, picture) {
  const handles = Object.entries({ middle: null, ...FACES }).map(([name, face]) => {
    const title = face ? `Drag the ${name} face` : "Drag the whole crop";
    const handle = el("div", { className: face ? "handle" : "handle middle", title, "data-face": name });
    handle.style.setProperty("--axis", face ? AXES[face[0]] : "#fff");
    handle.onpointerdown = (event) => {
      const [{ crop }, { eye }, gesture] = [session.edits, picture, newGesture()];
      const from = pixelOf(event, $("stage"));
      handle.setPointerCapture(event.pointerId);
      handle.onpointermove = (move) =>
        session.edit({ crop: dragged(crop, face, eye, from, pixelOf(move, $("stage"))) }, gesture);
      handle.onlostpointercapture = () => (handle.onpointermove = null);
    };
    return Object.assign(handle, { face });
  });
  $("handles").append(...handles);

  function dragged(crop, face, eye, from, to) {
    const depth = Math.max(Math.abs(eye.local(crop.centre)[2]), Math.min(...crop.size) / 2);
    const moved = scale(sub(eye.ray(to), eye.ray(from)), depth);
    if (!face) return { ...crop, centre: add(crop.centre, moved) };
    const [point, outward] = faceOf(crop, face);
    const pixel = eye.project(point);
    const inView = pixel && pixel[0] > 0 && pixel[0] < eye.width && pixel[1] > 0 && pixel[1] < eye.height;
    const shifted = inView && [0, 1].map((i) => pixel[i] + to[i] - from[i]);
    let amount = inView ? placeOnLine(eye, shifted, point, outward) : dot(moved, outward);
    if (Math.abs(dot(unit(sub(point, eye.position)), outward)) > END_ON)
      amount = ((from[1] - to[1]) * depth) / eye.focal;
    return withFaceMoved(crop, face, amount, session.layout.radius / 1000);
  }

  /** Places the handles. One whose face is out of the picture waits at its edge. */
  return (eye, crop) => {
    const taken = [];
    for (const handle of handles) {
      const [point, outward] = handle.face ? faceOf(crop, handle.face) : [crop.centre];
      // In a top or side view, the two faces that cover the picture cannot be judged.
      handle.hidden = eye.near > 0 && handle.face !== null && Math.abs(dot(eye.ahead, outward)) > END_ON;
      if (handle.hidden) continue;
      const [x, y, depth] = eye.local(point);
      const wanted = [x, y].map((side) => (eye.focal * side) / Math.max(depth, 1e-3 * Math.hypot(x, y, depth), 1e-30));
      const halves = [eye.width / 2 - MARGIN, eye.height / 2 - MARGIN];
      const over = Math.max(1, ...wanted.map((side, i) => Math.abs(side) / halves[i]));
      const pixel = wanted.map((side, i) => side / over + halves[i] + MARGIN);
      const way = pixel[1] > eye.height / 2 ? -APART : APART;
      while (taken.some((other) => Math.hypot(other[0] - pixel[0], other[1] - pixel[1]) < APART)) pixel[1] += way;
      taken.push(pixel);
      Object.assign(handle.style, { left: `${pixel[0]}px`, top: `${clamp(pixel[1], 0, eye.height)}px` });
      handle.classList.toggle("beyond", over > 1);
    }
  };
}
