// The Measure page: distances, heights and areas between points of the rendered surface.

import { button, buttons, choice, el, fill, group, hint, number, row, toast } from "../dom.js";
import { WARM } from "../drawing/pen.js";
import { add, cross, degrees, dot, length, mix, scale, sub } from "../vectors.js";

const KINDS = { distance: "Distance", height: "Height", area: "Area" };
const HELP = {
  distance: "Click two points, or more for a path.",
  height: "Click the foot of a thing and then its top.",
  area: "Click round the edge of an area.",
};
const significant = (value) =>
  value.toLocaleString("en", value < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 });

export function measurePage({ session, pick }) {
  const { settings } = session;
  const setPoints = (points) => session.set({ points });
  const inWords = (value, power = 1) => {
    const { metresPerUnit } = session;
    return `${significant(value * (metresPerUnit ?? 1) ** power)} ${metresPerUnit ? "m" : "units"}${power === 2 ? "²" : ""}`;
  };
  const sides = () => {
    const { points, measure } = settings;
    const corners = measure === "area" && points.length > 2 ? [...points, points[0]] : points;
    return corners.slice(1).map((point, i) => [corners[i], point]);
  };
  const total = () => sides().reduce((sum, [a, b]) => sum + length(sub(b, a)), 0);
  const rise = () => dot(sub(settings.points.at(-1), settings.points[0]), session.alignment.up);

  function results() {
    const { points, measure } = settings;
    if (points.length < (measure === "area" ? 3 : 2)) return [];
    if (measure === "area") {
      const twice = sides().reduce(
        (sum, ends) => add(sum, cross(...ends.map((end) => sub(end, points[0])))),
        [0, 0, 0],
      );
      const plan = Math.abs(dot(twice, session.alignment.up));
      return [
        ["Area", inWords(length(twice) / 2, 2)],
        ["From above", inWords(plan / 2, 2)],
        ["Perimeter", inWords(total())],
      ];
    }
    const across = Math.sqrt(Math.max(0, length(sub(points.at(-1), points[0])) ** 2 - rise() ** 2));
    const [height, level] = [
      ["Height", inWords(Math.abs(rise()))],
      ["Level distance", inWords(across)],
    ];
    if (measure === "height") return [height, level];
    const slope = ["Slope", `${degrees(Math.atan2(Math.abs(rise()), across)).toFixed(1)}°`];
    return [["Distance", inWords(total())], ...(points.length === 2 ? [level, height, slope] : [])];
  }

  const kind = choice("Measure", KINDS, (measure) => session.set({ measure, points: [] }));
  const [help, table, scaleHelp] = [hint(), el("dl", { id: "measured" }), hint()];
  const known = number("True length in metres", { least: 1e-6, most: 1e6 }, (metres) => {
    const units = settings.measure === "height" ? Math.abs(rise()) : total();
    if (!(units > session.layout.radius / 1000)) return toast("The points are too close together to give a scale.");
    session.edit({ metres_per_unit: metres / units, alignment: session.alignment });
    toast("The scene now has a scale. Exports are in metres.");
  });
  const scaling = group(row("True length, m", known), scaleHelp);
  const takeBack = () => setPoints(settings.points.slice(0, -1));
  const clearing = buttons(
    button("Remove last point", takeBack),
    button("Clear", () => setPoints([])),
  );

  return {
    label: "Measure",
    parts: [kind, help, table, clearing, scaling],
    cursor: () => "crosshair",
    keys: { backspace: takeBack },
    escape: () => setPoints([]),
    async click(pixel) {
      const found = await pick("pick", pixel);
      if (!found) return toast("There is no surface there.");
      const { points, measure } = settings;
      setPoints([...(measure === "height" && points.length > 1 ? [] : points), found.point]);
    },
    draw(pen) {
      const { points, measure } = settings;
      let labelled = sides();
      if (measure === "height" && labelled.length) {
        const [low, high] = rise() > 0 ? points : points.toReversed();
        const corner = add(low, scale(session.alignment.up, Math.abs(rise())));
        pen.lines([[corner, high]], "#fff", { width: 1 });
        labelled = [[low, corner]];
      }
      pen.lines(labelled, WARM, { width: 2 });
      points.forEach((point) => pen.mark(point, WARM));
      for (const [a, b] of labelled) pen.label(mix(a, b, 0.5), inWords(length(sub(b, a))));
    },
    update() {
      const rows = results();
      kind.show(settings.measure);
      help.textContent = HELP[settings.measure];
      fill(table, rows, () => rows.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
      clearing.hidden = !settings.points.length;
      scaling.hidden = !rows.length || settings.measure === "area";
      scaleHelp.textContent = `If you know it, type it to ${session.metresPerUnit ? "correct the scale" : "get metres"}.`;
      known.show();
    },
  };
}
