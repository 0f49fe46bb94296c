// The picture as the server draws it: small while the camera moves, and sharp once it rests.

import { Offline } from "../link.js";
import { clamp } from "../vectors.js";

const MOVING_MILLISECONDS = 60; // the time that a frame may take while the camera moves
const FEWEST_PIXELS = 100_000;

export class OnServer {
  eye = null; // of the picture on the canvas, which lines are drawn for, so that they do not slide over it
  #session;
  #canvas;
  #wake;
  #drawn = {};
  #fetching = false;
  #pixels = 300_000;

  constructor(session, canvas, wake) {
    [this.#session, this.#canvas, this.#wake] = [session, canvas, wake];
  }

  /** Does what is due, and returns whether the picture is up to date. */
  update(eye, { mode, background }, density, moving) {
    const { state, ready } = this.#session;
    const wanted = JSON.stringify([eye, mode, background, state.model.key, state.revision]);
    const chosen = moving ? Math.min(density, Math.sqrt(this.#pixels / eye.width / eye.height)) : density;
    const current = this.#drawn.wanted === wanted && this.#drawn.density >= chosen;
    if (!current && ready && !this.#fetching) this.#fetch(eye, { mode, background }, { wanted, density: chosen });
    return !ready || (current && this.#drawn.density >= density);
  }

  async #fetch(eye, look, drawn) {
    const [start, fields] = [performance.now(), eye.fields(drawn.density)];
    this.#fetching = true;
    try {
      const { payload } = await this.#session.link.call("draw", { eye: fields, ...look });
      const image = await createImageBitmap(new Blob([payload]));
      Object.assign(this.#canvas, { width: image.width, height: image.height });
      this.#canvas.getContext("2d").drawImage(image, 0, 0);
      image.close();
      const affordable = (fields.width * fields.height * MOVING_MILLISECONDS) / (performance.now() - start);
      this.#pixels = Math.max(FEWEST_PIXELS, clamp(affordable, this.#pixels / 1.5, this.#pixels * 1.5));
      [this.eye, this.#drawn] = [eye, drawn];
    } catch (error) {
      if (!(error instanceof Offline)) this.#drawn = drawn; // It is not asked for again.
      this.#session.report(error);
    }
    this.#fetching = false;
    this.#wake();
  }
}
