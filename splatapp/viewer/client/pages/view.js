// The View page: what the picture shows, who draws it, and where it is seen from.

import { button, buttons, check, choice, el, fill, heading, hint, legend, row, slider } from "../dom.js";

const MODES = { colour: "Colour", depth: "Depth", alpha: "Opacity", coverage: "Coverage" };
const DRAWERS = { automatic: "Automatic", device: "This device", server: "Server" };

export function viewPage({ session, orbit, picture }) {
  const mode = choice("Show", MODES, (mode) => session.set({ mode }));
  const colours = { black: "Black", grey: "Grey", white: "White" };
  const background = choice("Background", colours, (background) => session.set({ background }));
  const drawing = choice("Drawn by", DRAWERS, (drawing) => session.set({ drawing }));
  const grid = check("Show the floor grid", (grid) => session.set({ grid }));
  const fov = slider(
    "Field of view",
    { least: 10, most: 120, step: 1 },
    (fov) => (orbit.set({ fov }), session.changed()),
  );
  const [key, drawer] = [el("div"), hint()];
  return {
    label: "View",
    parts: [
      mode,
      key,
      row("Background", background),
      grid,
      heading("Camera"),
      sideButtons(orbit),
      fov,
      hint("Drag to turn, right-drag or use two fingers to slide, and scroll or pinch to zoom. Double-click to focus."),
      heading("Drawn by"),
      drawing,
      drawer,
    ],
    update() {
      const { settings, state, layout } = session;
      const shown = picture.look.mode;
      const ends = {
        depth: ["near", "far"],
        alpha: ["clear", "solid"],
        coverage: ["1 photo", `${layout.full_coverage}+`],
      };
      mode.show(shown);
      mode.option("coverage").hidden = !state.model.has_degrees;
      fill(key, shown, () => (ends[shown] ? [legend(layout.ramps[shown], ...ends[shown])] : []));
      background.show(settings.background);
      grid.show(settings.grid);
      fov.show(Math.round(orbit.pose.fov));
      drawing.show(settings.drawing);
      drawing.option("device").disabled = !picture.device.available;
      drawer.textContent = !picture.usesDevice
        ? "The server draws each picture, and sends it here."
        : `This device draws ${state.model.fits ? "the scene" : "the most visible part of the scene"} itself.`;
    },
  };
}

export const sideButtons = (orbit) =>
  buttons(
    button("Home", () => orbit.home(), { title: "Back to the opening view (H)" }),
    button("Top", () => orbit.lookFrom("top")),
    button("Front", () => orbit.lookFrom("front")),
    button("Side", () => orbit.lookFrom("right")),
  );
