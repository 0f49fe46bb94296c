// The Erase page: the lasso and the brush, and the filters.

import { button, buttons, check, choice, count, heading, hint, row, slider, toast } from "../dom.js";

const TOOLS = { move: "Move", lasso: "Lasso", brush: "Brush" };
const REACHES = { nearest: "Nearest", through: "All depths", outside: "All outside" };
const HELP = {
  nearest: "Erases the nearest thing under the stroke, and leaves what is clearly behind it.",
  through: "Erases everything under the stroke, however far away.",
  outside: "Keeps only what is under the stroke.",
};
const MOST_POINTS = 500;
const POINTS_APART = 3; // pixels

export function erasePage({ session, picture }) {
  const { settings } = session;
  const strokes = new Set(); // the one being drawn, and those that the viewer has not yet applied
  let pointer = null;

  const tool = choice("Tool", TOOLS, (tool) => session.set({ tool }));
  const reach = choice("Erase", REACHES, (reach) => session.set({ reach }));
  const brush = slider("Brush size", { least: 4, most: 200, step: 1 }, (brush) => session.set({ brush }));
  const help = hint();
  const restore = button("", () => session.queue("edit", { changes: { erasures: [] } }));
  const filter = (name) => (value, gesture) => session.edit({ [name]: value }, gesture);
  const opacity = slider("Least opacity", { least: 0, most: 1, step: 0.01 }, filter("min_opacity"));
  const views = slider("Least photos", { least: 0, most: 20, step: 1, typed: { most: 1e6 } }, filter("min_views"));
  const floaters = check("Remove floaters", filter("remove_floaters"));

  async function erase(stroke) {
    const { eye, radius } = stroke;
    const every = Math.ceil(stroke.points.length / (MOST_POINTS - 1));
    const points = stroke.points.filter((_, i, all) => i % every === 0 || i === all.length - 1);
    if (radius || points.length > 2) {
      const outside = settings.reach === "outside"; // What a top view hides must then count as inside.
      const erasure = { projection: eye.projection(), points, radius, near: outside ? 0 : eye.near, outside };
      const answer = await session.queue("erase", { erasure, nearest: settings.reach === "nearest" });
      if (answer && "erased" in answer)
        toast(
          answer.erased ? `Erased ${count(answer.erased)} Gaussians.` : "Nothing is centred there. Try a wider stroke.",
        );
    }
    strokes.delete(stroke);
    picture.wake();
  }

  return {
    label: "Erase",
    parts: [tool, reach, brush, help, buttons(restore), heading("Filters"), opacity, views, floaters],
    hasTool: () => settings.tool !== "move",
    cursor: () => settings.tool !== "move" && "crosshair",
    escape: () => (strokes.size ? (strokes.clear(), picture.wake()) : session.set({ tool: "move" })),
    hover: (pixel) => ((pointer = pixel), settings.tool === "brush" && picture.wake()),
    drag(start) {
      if (settings.tool === "move") return null;
      const tenths = (pixel) => pixel.map((x) => Math.round(10 * x) / 10);
      const stroke = {
        eye: picture.eye,
        points: [tenths(start)],
        radius: settings.tool === "brush" ? settings.brush / 2 : null,
      };
      strokes.add(stroke);
      return {
        move(pixel) {
          const [x, y] = stroke.points.at(-1);
          if (Math.hypot(pixel[0] - x, pixel[1] - y) >= POINTS_APART) stroke.points.push(tenths(pixel));
          picture.wake();
        },
        end: () => strokes.has(stroke) && erase(stroke),
        cancel: () => (strokes.delete(stroke), picture.wake()),
      };
    },
    draw({ context }) {
      for (const { points, radius } of strokes) {
        context.beginPath();
        for (const [x, y] of [points[0], ...points]) context.lineTo(x, y);
        if (!radius) (Object.assign(context, { fillStyle: "#ff6b6b44" }).fill("evenodd"), context.closePath());
        Object.assign(context, {
          strokeStyle: radius ? "#ff6b6b88" : "#ff6b6b",
          lineWidth: 2 * (radius ?? 0.75),
        }).stroke();
      }
      if (!pointer || settings.tool !== "brush") return;
      context.beginPath();
      context.arc(...pointer, settings.brush / 2, 0, 2 * Math.PI);
      Object.assign(context, { strokeStyle: "#0008", lineWidth: 3 }).stroke();
      Object.assign(context, { strokeStyle: "#fff", lineWidth: 1 }).stroke();
    },
    update() {
      const { edits, state } = session;
      tool.show(settings.tool);
      reach.show(settings.reach);
      brush.show(settings.brush);
      [reach.hidden, brush.hidden] = [settings.tool === "move", settings.tool !== "brush"];
      const turning = matchMedia("(hover: hover)").matches ? " Right-drag to turn." : "";
      help.textContent = reach.hidden ? "Find the thing to erase, then choose a tool." : HELP[settings.reach] + turning;
      restore.textContent = `Restore ${state.erasures} erased region${state.erasures > 1 ? "s" : ""}`;
      restore.parentElement.hidden = !state.erasures;
      opacity.show(edits.min_opacity);
      views.show(edits.min_views);
      floaters.show(edits.remove_floaters);
      [views.hidden, floaters.hidden] = [!state.model.has_degrees, !state.model.has_views];
    },
  };
}
