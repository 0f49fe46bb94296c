// All that the tab knows: what the viewer has told it, its own settings, and edits that are still on their way.

import { newGesture, toast } from "./dom.js";
import { Link, Offline } from "./link.js";

const DEFAULTS = {
  page: "view",
  mode: "colour",
  background: "black",
  drawing: "automatic",
  grid: false,
  folded: false,
  step: null,
  photo: null,
  tool: "move",
  reach: "nearest",
  brush: 24,
  measure: "distance",
  points: [],
  camera: null,
  identity: null,
};

export class Session {
  state = {}; // as the viewer last told it
  layout = null;
  ready = false; // whether the link is open and `state` is current
  pending = []; // edits that the viewer has not confirmed, oldest first
  #unsaved = []; // those that it has confirmed and not saved, which the next viewer of this scene is sent
  #process;
  #listeners = [];
  #sending = Promise.resolve();
  #layoutOf;
  #cameraOf;

  constructor() {
    const stored = JSON.parse(sessionStorage.getItem("splatapp") ?? "{}");
    this.settings = { ...DEFAULTS, tab: newGesture(), ...stored };
    addEventListener("pagehide", () => sessionStorage.setItem("splatapp", JSON.stringify(this.settings)));
    addEventListener(
      "beforeunload",
      (event) => (this.pending.length || (!this.ready && this.#unsaved.length)) && event.preventDefault(),
    );
    this.link = new Link({
      onopen: () => this.#greet().catch(this.report),
      onstate: (news) => this.#hear(news),
      onclose: () => ((this.ready = false), this.changed()),
    });
  }

  /** The edits as the user last left them, whether or not the viewer has them yet. */
  get edits() {
    return Object.assign({}, this.state.edits, ...this.pending.map(({ fields }) => fields.changes));
  }

  get alignment() {
    return this.edits.alignment ?? this.edits.place ?? this.layout.alignment;
  }

  /** Null until the scene has a scale. */
  get metresPerUnit() {
    return this.edits.metres_per_unit ?? (this.layout.in_metres ? 1 : null);
  }

  onchange(listener) {
    this.#listeners.push(listener);
  }

  changed() {
    for (const listener of this.#listeners) listener();
  }

  set(settings) {
    Object.assign(this.settings, settings);
    this.changed();
  }

  report = (error) => error instanceof Offline || toast(error.message);

  /** A call that the user asked for. If it fails they are told why, and it gives undefined. */
  async ask(call, fields) {
    await this.#sending;
    return this.link.call(call, fields).catch((error) => void toast(error.message));
  }

  edit(changes, gesture = null) {
    const last = this.pending.at(-1);
    if (gesture && last?.fields.gesture === gesture && !last.sent) Object.assign(last.fields.changes, changes);
    else this.queue("edit", { changes, gesture });
    this.changed();
  }

  /** A change to the edits. It waits out a dropped connection, and gives the viewer's answer. */
  queue(call, fields = {}) {
    return new Promise((resolve) => {
      this.pending.push({ call, fields: { ...fields, once: newGesture() }, resolve });
      this.#sending = this.#sending.then(() => this.#send());
    });
  }

  async #send() {
    while (this.ready && this.pending.length) {
      const next = Object.assign(this.pending[0], { sent: true });
      try {
        next.resolve(await this.link.call(next.call, next.fields));
        if (next.fields.gesture && this.#unsaved.at(-1)?.fields.gesture === next.fields.gesture) this.#unsaved.pop();
        if (this.state.saving.unsaved) this.#unsaved.push(next);
      } catch (error) {
        if (error instanceof Offline) return;
        toast(error.message);
        next.resolve();
      }
      this.pending.shift();
      this.changed();
    }
  }

  #hear(news) {
    if (this.ready && news.reloads > this.state.reloads)
      toast(`${this.state.saving.file} has changed, and is shown. Undo goes back.`);
    if (this.ready && news.saving?.unsaved === false) this.#unsaved = [];
    Object.assign(this.state, news);
    this.#fetchLayout();
    this.changed();
  }

  async #greet() {
    await this.link.call("hello", { tab: this.settings.tab });
    const { identity, process, steps } = this.state;
    if (process !== this.#process) this.pending.unshift(...this.#unsaved.splice(0));
    this.#process = process;
    if (identity !== this.settings.identity) {
      // What was meant for the last scene at this address must not reach this one.
      if (this.pending.splice(0).length) toast("This is another scene, so the last one’s unsaved edits are dropped.");
      Object.assign(this.settings, { identity, camera: null, photo: null, step: null, points: [] });
    }
    if (steps.includes(this.settings.step)) await this.link.call("show", { step: this.settings.step });
    this.ready = true;
    this.#fetchLayout();
    this.#sending = this.#sending.then(() => this.#send());
    this.changed();
  }

  async #fetchLayout() {
    const { scene } = this.state;
    if (!this.ready || !scene || scene === this.#layoutOf) return;
    this.#layoutOf = scene;
    try {
      this.layout = await this.link.call("layout");
      if (this.#cameraOf && this.#cameraOf !== this.state.identity) this.settings.camera = null;
      this.#cameraOf = this.state.identity;
      this.changed();
    } catch (error) {
      if (error instanceof Offline) this.#layoutOf = null;
      this.report(error);
    }
  }
}
