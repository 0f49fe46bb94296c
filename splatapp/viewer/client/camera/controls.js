// Mouse, touch and keys on the stage. They move the camera, unless the open page has a tool that takes the drag.

import { scale } from "../vectors.js";

const TURN = 0.005; // radians a pixel
const CLICK_PIXELS = 5;
const DOUBLE_MILLISECONDS = 400;
const WALK = {
  KeyA: [-1, 0, 0],
  KeyD: [1, 0, 0],
  KeyE: [0, -1, 0],
  KeyQ: [0, 1, 0],
  KeyW: [0, 0, 1],
  KeyS: [0, 0, -1],
};
const LOOK = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export const isTyping = (event) => event.target.matches("input[type=text]");

export function pixelOf(event, surface) {
  const { left, top } = surface.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/**
 * `page()` gives the open page, which may have `click(pixel)`, `hover(pixel)`, and `drag(pixel)`. The last gives
 * null or a stroke with `move(pixel)`, `end()` and `cancel()`.
 */
export function listenToPointers(surface, orbit, page, ondoubleclick) {
  const down = new Map();
  let stroke, start, lastClick;

  surface.oncontextmenu = (event) => event.preventDefault();
  surface.onpointerleave = () => page()?.hover?.(null);
  surface.onpointerdown = (event) => {
    if (!page()) return;
    const pixel = pixelOf(event, surface);
    surface.setPointerCapture(event.pointerId);
    surface.focus();
    down.set(event.pointerId, pixel);
    stroke?.cancel(); // A second finger means that the user wants to move.
    const plain = down.size === 1 && event.button === 0 && !event.shiftKey && !event.altKey;
    [start, stroke] = plain ? [pixel, page().drag?.(pixel)] : [null, null];
  };
  surface.onpointermove = (event) => {
    const [pixel, before] = [pixelOf(event, surface), down.get(event.pointerId)];
    page()?.hover?.(pixel);
    if (!before) return;
    if (stroke) return stroke.move(pixel);
    if (start && apart(pixel, start) < CLICK_PIXELS) return;
    start = null;
    down.set(event.pointerId, pixel);
    const [dx, dy] = [pixel[0] - before[0], pixel[1] - before[1]];
    const other = [...down].find(([id]) => id !== event.pointerId)?.[1];
    // While a tool has the left button, the right one turns.
    const slides = event.shiftKey || event.buttons & 4 || (event.buttons & 2 && !page().hasTool?.());
    if (other) orbit.zoom(Math.max(1, apart(before, other)) / Math.max(1, apart(pixel, other)));
    if (other || slides) orbit.slide(scale([dx, dy, 0], -orbit.pixelSize / down.size));
    else orbit.turn(dx * TURN, -dy * TURN);
  };
  surface.onpointerup = (event) => {
    if (!down.delete(event.pointerId)) return;
    if (stroke) stroke.end();
    else if (start) {
      const twice = lastClick && event.timeStamp - lastClick.time < DOUBLE_MILLISECONDS;
      if (twice && apart(start, lastClick.pixel) < 6 * CLICK_PIXELS) ((lastClick = null), ondoubleclick(start));
      else ((lastClick = { time: event.timeStamp, pixel: start }), page().click?.(start));
    }
    stroke = start = null;
  };
  surface.onpointercancel = (event) => {
    down.delete(event.pointerId);
    stroke?.cancel();
    stroke = start = null;
  };
  const wheel = (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1); // A trackpad's pinch sets Ctrl.
    if (page() && !stroke) orbit.zoom(Math.exp(Math.max(-0.5, Math.min(0.5, pixels / 800))));
  };
  surface.addEventListener("wheel", wheel, { passive: false });
}

/** Keys move the camera for as long as they are held. `speed()` is in scene units a second, or 0 with no scene. */
export function listenToKeys(orbit, speed) {
  const held = new Set();
  let [last, fast] = [null, false];

  function step(now) {
    const seconds = Math.min(0.1, Math.max(0, now - last) / 1000) * (fast ? 3 : 1);
    for (const code of held) {
      if (WALK[code]) orbit.slide(scale(WALK[code], seconds * speed()));
      else orbit.turn(LOOK[code][0] * seconds, LOOK[code][1] * seconds);
    }
    last = held.size ? now : null;
    if (held.size) requestAnimationFrame(step);
  }

  addEventListener("keydown", (event) => {
    fast = event.shiftKey;
    if (event.ctrlKey || event.metaKey || event.altKey || isTyping(event) || !speed()) return;
    if (!WALK[event.code] && !(LOOK[event.code] && !event.target.matches("input, select"))) return;
    event.preventDefault();
    held.add(event.code);
    if (last === null) ((last = performance.now()), requestAnimationFrame(step));
  });
  addEventListener("keyup", (event) => ((fast = event.shiftKey), held.delete(event.code)));
  addEventListener("blur", () => held.clear());
}
