// The picture as this device draws it: fetches the model and what the edits keep of it, and keeps it sorted.

import { toast } from "../dom.js";
import { Offline } from "../link.js";
import { sub } from "../vectors.js";
import { openContext } from "./gl.js";
import { Rasteriser } from "./rasteriser.js";

export class OnDevice {
  progress = null; // from 0 to 1 while a model is on its way
  #session;
  #wake;
  #context;
  #rasteriser;
  #sorter;
  #held = null; // the newest model, with `kept` as of `revision`
  #sorted = null; // what can be drawn, which is the last model until the newest has been sorted
  #fetching = false;
  #sorting = false;
  #drawn;

  constructor(session, canvas, wake) {
    [this.#session, this.#wake, this.#context] = [session, wake, openContext(canvas)];
    canvas.addEventListener("webglcontextlost", () => this.#giveUp("The browser has withdrawn the graphics card."));
  }

  get available() {
    return this.#context !== null;
  }

  get fast() {
    return this.available && !this.#context.software;
  }

  get canDraw() {
    return this.available && this.#sorted !== null;
  }

  /** Does what is due, and returns whether the picture is up to date. */
  update(eye, look, density) {
    const { state, ready } = this.#session;
    const current = this.#held?.model.key === state.model.key && this.#held.revision === state.revision;
    if (!current && ready && !this.#fetching) this.#fetch();
    const viewpoint = JSON.stringify([eye.position, eye.ahead, eye.near]);
    const sorted = this.#sorted?.held === this.#held && this.#sorted?.viewpoint === viewpoint;
    if (this.#held && !sorted && !this.#sorting) this.#sort(eye, viewpoint);
    if (!this.#sorted) return false;
    const wanted = JSON.stringify([eye, look, density]);
    if (this.#rasteriser.busy) return (this.#wake(), false);
    if (this.#drawn?.wanted === wanted && this.#drawn.sorted === this.#sorted) return sorted && (current || !ready);
    this.#rasteriser.draw(this.#sorted, eye, look, density);
    this.#drawn = { wanted, sorted: this.#sorted };
    return (this.#wake(), false);
  }

  async #fetch() {
    const { link, state } = this.#session;
    let model = this.#held?.model;
    this.#fetching = true;
    try {
      if (model?.key !== state.model.key) {
        model = null;
        do {
          const part = await link.call("splats", { start: model?.filled ?? 0 });
          model ??= (this.#rasteriser ??= new Rasteriser(this.#context.gl)).newModel(part);
          model.append(part.payload);
          this.progress = model.filled / model.count;
          this.#wake();
        } while (model.filled < model.count);
      }
      const { revision } = state;
      const held = { model, revision, kept: new Uint8Array((await link.call("kept")).payload) };
      if (this.#held && this.#held.model !== model && this.#held.model.means) this.#held.model.free(); // never sorted
      this.#held = held;
    } catch (error) {
      if (model !== this.#held?.model) model?.free();
      if (!(error instanceof Offline)) this.#giveUp(error.message);
    }
    [this.#fetching, this.progress] = [false, null];
    this.#wake();
  }

  #sort(eye, viewpoint) {
    const [held, { model }] = [this.#held, this.#held];
    const slopes = [eye.width, eye.height].map((side) => side / 2 / eye.focal);
    const job = { axes: eye.axes, position: sub(eye.position, model.origin), near: eye.near, slopes };
    if (this.#sorted?.held !== held) Object.assign(job, { means: model.means, kept: held.kept });
    this.#sorter ??= new Worker(new URL("sorter.js", import.meta.url));
    this.#sorter.postMessage(job, job.means ? [job.means.buffer] : []);
    [this.#sorting, model.means] = [true, null];
    this.#sorter.onmessage = ({ data }) => {
      if (this.#sorted && this.#sorted.model !== model) this.#sorted.model.free();
      [this.#sorting, this.#sorted] = [false, { ...data, model, held, viewpoint }];
      this.#wake();
    };
  }

  #giveUp(reason) {
    if (this.available && (this.#fetching || this.#held)) toast(`${reason} The server draws the scene instead.`);
    this.#context = null;
    this.#session.changed();
  }
}
