// The Photos page: where each photo was taken, and how well the scene matches it.

import { $, button, buttons, choice, el, fill, hint, legend } from "../dom.js";
import { ACCENT, frustum, WARM } from "../drawing/pen.js";
import { length, sub } from "../vectors.js";

const LONGEST_PIXELS = 26; // A camera next to the viewer's own would otherwise be drawn across the whole picture.

export function photosPage({ session, orbit, picture }) {
  const { settings } = session;
  const [note, list] = [hint(), el("div", { className: "list photos" })];
  let [order, compared, kind, answer] = [[], null, "Photo", null];
  let [comparing, ranking] = [false, false];

  function choose(photo) {
    if (photo !== null) orbit.glide(orbit.atPhoto(session.layout.photos[photo]));
    session.set({ photo });
    list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }
  const step = (by) => {
    const place = order.indexOf(settings.photo);
    choose(order.at(place < 0 ? Math.min(by, 0) : (place + by) % order.length));
  };
  orbit.onleave = () => settings.photo === null || choose(null);

  /** The viewer scores one photo for each call, so that the camera's calls get their turn. */
  async function rank() {
    ranking = true;
    try {
      while (settings.page === "photos" && !session.state.closing && (await session.link.call("rank")).more);
    } catch (error) {
      session.report(error);
    }
    ranking = false;
  }

  async function compare() {
    const wanted = settings.photo === null ? null : `${settings.photo} ${session.state.model.key}`;
    if (wanted === compared || comparing || (wanted && !session.ready)) return;
    [compared, comparing] = [wanted, true];
    const { photo } = settings;
    answer = wanted && (await session.ask("compare", { photo }));
    if (answer) answer.photo = session.layout.photos[photo];
    comparing = false;
    showComparison();
    compare();
  }

  function showComparison() {
    $("comparison").hidden = !answer || settings.page !== "photos";
    if ($("comparison").hidden) return;
    const { pictures, psnr, photo } = answer;
    const shown = kind in pictures ? kind : "Render";
    const kinds = choice("Picture", Object.fromEntries(Object.keys(pictures).map((name) => [name, name])), (chosen) => {
      kind = chosen;
      showComparison();
    });
    kinds.show(shown);
    const facts = [photo.name, psnr && `${psnr.toFixed(1)} dB`, photo.held_out ? "not trained on" : "trained on"];
    const { ramps, full_error } = session.layout;
    $("comparison").replaceChildren(
      el("img", { src: pictures[shown], alt: `${shown} of ${photo.name}` }),
      el(
        "figcaption",
        {},
        el("span", {}, facts.filter(Boolean).join(" · ")),
        shown === "Error" && legend(ramps.error, "0", `${100 * full_error}%`),
        kinds,
        button("Close", () => choose(null)),
      ),
    );
  }

  const entry = (index) => {
    const { name, held_out } = session.layout.photos[index];
    const psnr = session.state.scores[name];
    const made = button(el("span", {}, name), () => choose(index), {
      value: index,
      className: held_out ? "held-out" : "",
    });
    made.append(el("small", {}, typeof psnr === "number" ? `${psnr.toFixed(1)} dB` : ""));
    return made;
  };
  const everyCamera = button("All cameras", () => orbit.overview(session.layout.photos.map((x) => x.position)));
  const key = el(
    "p",
    { className: "hint key" },
    el("span", {}, "trained on"),
    el("span", { className: "held-out" }, "kept for testing"),
  );

  return {
    label: "Photos",
    parts: [
      buttons(
        everyCamera,
        button("Previous", () => step(-1), { "aria-label": "Previous photo", title: "Previous ([)" }),
        button("Next", () => step(1), { "aria-label": "Next photo", title: "Next (])" }),
      ),
      key,
      note,
      list,
    ],
    offered: () => session.layout.photos.length > 0,
    keys: { "[": () => step(-1), "]": () => step(1) },
    escape: () => choose(null),
    leave: () => ((settings.photo = null), (answer = compared = null), showComparison()),
    click([x, y]) {
      const misses = session.layout.photos.map(({ position }) => {
        const pixel = picture.eye.project(position);
        return pixel ? Math.hypot(pixel[0] - x, pixel[1] - y) : Infinity;
      });
      const nearest = misses.reduce((best, miss, i) => (miss < misses[best] ? i : best), 0);
      if (misses[nearest] < LONGEST_PIXELS / 2) choose(nearest);
    },
    draw(pen) {
      const { photos, radius } = session.layout;
      const sized = (photo) => {
        const away = length(sub(photo.position, pen.eye.position));
        return away < radius / 20 ? [] : frustum(photo, Math.min(radius / 8, (LONGEST_PIXELS * away) / pen.eye.focal));
      };
      for (const [held, colour] of [
        [false, ACCENT],
        [true, WARM],
      ]) {
        pen.lines(photos.filter((photo) => photo.held_out === held).flatMap(sized), colour, {
          width: 1,
          opacity: 0.85,
        });
      }
    },
    update() {
      const { scores, scoring, scene } = session.state;
      const { photos } = session.layout;
      if (settings.photo >= photos.length) settings.photo = null;
      note.textContent = scoring;
      fill(list, [scene, photos.length, scores], () => {
        const score = (index) => (typeof scores[photos[index].name] === "number" ? scores[photos[index].name] : 1e9);
        order = photos.map((_, index) => index).sort((a, b) => score(a) - score(b));
        return order.map(entry);
      });
      for (const made of list.children) made.setAttribute("aria-current", made.value === String(settings.photo));
      if (session.ready && !ranking) rank();
      compare();
    },
  };
}
