// Keeps the stage's picture, and what the open page draws over it, up to date. It does nothing while nothing changes.

import { $ } from "../dom.js";
import { OnDevice } from "./on_device.js";
import { OnServer } from "./on_server.js";
import { Pen } from "./pen.js";

export const BACKGROUNDS = { black: [0, 0, 0], grey: [0.5, 0.5, 0.5], white: [1, 1, 1] };
const REST_MILLISECONDS = 150;
const MOST_PIXELS = 5_000_000;

export class Picture {
  settled = false; // whether the stage shows all that it was asked to
  eye = null; // of what is on the stage
  overlay = () => {};
  #session;
  #orbit;
  #server;
  #due = false;
  #motion = {};

  constructor(session, orbit) {
    [this.#session, this.#orbit] = [session, orbit];
    this.device = new OnDevice(session, $("on-device"), this.wake);
    this.#server = new OnServer(session, $("on-server"), this.wake);
    new ResizeObserver(this.wake).observe($("stage"));
  }

  get usesDevice() {
    const { settings, state } = this.#session;
    if (settings.drawing === "automatic") return this.device.fast && state.model.fits;
    return settings.drawing === "device" && this.device.available;
  }

  get look() {
    const { settings, state, layout } = this.#session;
    const mode = settings.mode === "coverage" && !state.model.has_degrees ? "colour" : settings.mode;
    const background = BACKGROUNDS[mode === "depth" || mode === "alpha" ? "black" : settings.background];
    return { mode, background, ramp: layout.ramps[mode] ?? layout.ramps.alpha };
  }

  wake = () => {
    $("stage").ariaBusy = "true";
    if (!this.#due) requestAnimationFrame(() => this.#update());
    this.#due = true;
  };

  #update() {
    const { state, layout, link, pending, ready } = this.#session;
    this.#due = false;
    if (!layout || !state.model) return;
    const eye = this.#orbit.eye();
    const density = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / eye.width / eye.height));
    const moving = this.#isMoving(eye);
    this.settled = this.usesDevice && this.device.update(eye, this.look, density);
    const onDevice = this.usesDevice && this.device.canDraw;
    if (!onDevice) this.settled = this.#server.update(eye, this.look, density, moving) && !this.usesDevice;
    [$("on-device").hidden, $("on-server").hidden] = [!onDevice, onDevice];
    const { progress } = this.device;
    Object.assign($("loading"), { hidden: onDevice || progress === null, value: progress ?? 0 });
    this.eye = (!onDevice && ready && this.#server.eye) || eye;
    this.overlay(new Pen($("overlay"), this.eye));
    $("stage").ariaBusy = String(!this.settled || this.#due || this.#orbit.gliding || (ready && pending.length > 0));
    if (state.closing && ready && this.settled && !pending.length) link.close(); // The viewer waits for that.
  }

  #isMoving(eye) {
    const [now, key] = [performance.now(), JSON.stringify([eye, this.#session.edits])];
    if (key !== this.#motion.key) {
      clearTimeout(this.#motion.timer);
      this.#motion = { key, since: now, timer: setTimeout(this.wake, REST_MILLISECONDS + 5) };
    }
    return now - this.#motion.since < REST_MILLISECONDS;
  }
}
