// The Crop page: the box, sphere or cylinder outside which nothing is kept.

import { $, button, buttons, check, choice, el, group, heading, hint, number, row, slider } from "../dom.js";
import { cropHandles, outline, tiedTo } from "../tools/crop_handles.js";
import { add, along, axesOf, degrees, dot, radians, sub, turned } from "../vectors.js";
import { sideButtons } from "./view.js";

const SHAPES = { none: "None", box: "Box", sphere: "Sphere", cylinder: "Cylinder" };

export function cropPage({ session, orbit, picture }) {
  const placeHandles = cropHandles(session, picture);
  const change = (changes, gesture) => session.edit({ crop: { ...session.edits.crop, ...changes } }, gesture);
  const unit = () => session.metresPerUnit ?? 1;
  const level = () => ({ up: session.alignment.up, ahead: axesOf(session.alignment)[1] });
  const middle = () =>
    axesOf(session.alignment).map((axis) => dot(axis, sub(session.edits.crop.centre, session.alignment.zero)));

  const shape = choice("Shape", SHAPES, (shape) => {
    if (shape === "none") return session.edit({ crop: null });
    const { centre, radius } = session.layout;
    const side = Number((2 * radius * unit()).toPrecision(2)) / unit();
    const crop = session.edits.crop ?? { ...level(), centre, size: [side, side, side], keep_sky: false };
    if (!session.edits.crop && !orbit.pose.flat) orbit.backAwayFrom(crop);
    change({
      ...crop,
      shape,
      size: crop.size.map((_, axis) => Math.max(...tiedTo(shape, axis).map((i) => crop.size[i]))),
    });
  });
  const sizes = ["Width", "Depth", "Height"].map((name, axis) =>
    number(name, { least: 1e-12 }, (side) => {
      const { shape, size } = session.edits.crop;
      change({ size: size.map((old, i) => (tiedTo(shape, axis).includes(i) ? side / unit() : old)) });
    }),
  );
  const centres = ["Middle, right", "Middle, back", "Middle, up"].map((name, axis) =>
    number(name, {}, (place) =>
      change({ centre: along(session.alignment.zero, axesOf(session.alignment), middle().with(axis, place / unit())) }),
    ),
  );
  const turn = slider("Turn °", { least: -180, most: 180, step: 0.5 }, (angle, gesture) => {
    change({ ...level(), ahead: turned(level().ahead, level().up, radians(angle)) }, gesture);
  });
  const square = button("Square to the floor", () => change(level()));
  const stand = button("Cut at the floor", () => {
    const { size, centre } = session.edits.crop;
    const under = size[2] / 2 - middle()[2];
    const height = size[2] > under ? size[2] - under : size[2];
    change({ size: size.with(2, height), centre: add(centre, level().up, height / 2 - middle()[2]) });
  });
  const sky = check("Keep the sky", (keep_sky) => change({ keep_sky }));
  const columns = ["Width", "Depth", "Height"].map((name, axis) => el("small", { className: `axis-${axis}` }, name));
  const sizeRow = row("Size", ...sizes);
  const details = group(row("", ...columns), sizeRow, row("Middle", ...centres), turn, buttons(square, stand), sky);
  const help = hint();

  return {
    label: "Crop",
    parts: [shape, help, details, heading("Check"), sideButtons(orbit)],
    leave: () => ($("handles").hidden = true),
    draw(pen) {
      const { crop } = session.edits;
      $("handles").hidden = !crop;
      if (crop) (pen.lines(outline(crop), "#fff"), placeHandles(pen.eye, crop));
    },
    update() {
      const { crop } = session.edits;
      shape.show(crop?.shape ?? "none");
      details.hidden = !crop;
      help.textContent = crop
        ? "Drag a coloured handle to move its face, or the white one to move all."
        : "Choose a shape. Only what is inside it is kept.";
      if (!crop) return;
      const [right, ahead, up] = axesOf(session.alignment);
      const upright = dot(up, crop.up) > 1 - 1e-9;
      sizeRow.firstChild.textContent = session.metresPerUnit ? "Size, m" : "Size";
      sizes.forEach((field, axis) => field.show(crop.size[axis] * unit()));
      centres.forEach((field, axis) => field.show(middle()[axis] * unit()));
      turn.show(Math.round(10 * degrees(Math.atan2(-dot(crop.ahead, right), dot(crop.ahead, ahead)))) / 10);
      [square.hidden, stand.hidden] = [upright, !upright || crop.shape === "sphere"];
      sky.hidden = !session.state.model.has_sky;
      sky.show(crop.keep_sky);
    },
  };
}
