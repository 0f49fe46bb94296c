// The Level page: which way is up and ahead, and where the floor is.

import { button, buttons, heading, hint, row, select, slider, toast } from "../dom.js";
import { add, axesOf, cross, degrees, dot, length, radians, scale, sub, turned, unit } from "../vectors.js";
import { sideButtons } from "./view.js";

const UPS = { "": "None of its axes", "0+": "+X", "0-": "−X", "1+": "+Y", "1-": "−Y", "2+": "+Z", "2-": "−Z" };

/** The alignment that is tipped from `from` to `up` by the least. */
function withUp(from, up) {
  const [, ahead] = axesOf(from);
  const axis = cross(from.up, up);
  const tipped = length(axis) < 1e-9 ? ahead : turned(ahead, unit(axis), Math.atan2(length(axis), dot(from.up, up)));
  return { ...from, up, ahead: axesOf({ up, ahead: tipped })[1] };
}

export function levelPage({ session, orbit, pick }) {
  let picking = false;
  const save = (alignment, gesture) => session.edit({ alignment }, gesture);
  const arm = (armed) => ((picking = armed), session.changed());
  const floor = button("Set floor", () => arm(!picking), { className: "primary" });
  const reset = button("Reset", () => save(null));
  const help = hint();

  /** A slider that moves the alignment from where it was when the slider last stood at zero. */
  function nudge(label, most, step, moved) {
    let base, result;
    const control = slider(label, { least: -most, most, step, typed: { least: -360, most: 360 } }, (value, gesture) => {
      base ??= session.alignment;
      result = { value, alignment: moved(base, value) };
      save(result.alignment, gesture);
    });
    control.update = () => {
      const same = (name) => length(sub(result.alignment[name], session.alignment[name])) < 1e-9;
      if (!result || !["up", "ahead", "zero"].every(same)) base = result = null;
      control.show(result?.value ?? 0);
    };
    return control;
  }

  /** Tips the floor about a level axis as the user sees it: 0 is to their right, and 1 is away from them. */
  const tip = (index, sign) => (from, angle) => {
    const axis = axesOf({ up: from.up, ahead: orbit.pose.forward })[index];
    return withUp(from, turned(from.up, axis, sign * radians(angle)));
  };
  const nudges = [
    nudge("Roll °", 30, 0.1, tip(1, -1)),
    nudge("Pitch °", 30, 0.1, tip(0, 1)),
    nudge("Turn °", 180, 0.5, (from, angle) => ({ ...from, ahead: turned(from.ahead, from.up, radians(angle)) })),
    nudge("Raise floor", 100, 0.5, (from, share) => ({
      ...from,
      zero: add(from.zero, from.up, (share / 100) * session.layout.radius),
    })),
  ];
  const axis = select("Up axis", UPS, ([index, sign]) => {
    if (sign)
      save(
        withUp(
          session.alignment,
          scale(
            [0, 1, 2].map((i) => +(i === +index)),
            sign === "+" ? 1 : -1,
          ),
        ),
      );
  });
  const face = button("Make this side the front", () => {
    save({ ...session.alignment, ahead: axesOf({ up: session.alignment.up, ahead: orbit.pose.forward })[1] });
  });

  return {
    label: "Level",
    parts: [
      buttons(floor, reset),
      help,
      heading("By hand"),
      ...nudges,
      row("Up is along", axis),
      buttons(face),
      heading("Check"),
      sideButtons(orbit),
    ],
    grid: true,
    cursor: () => picking && "crosshair",
    escape: () => arm(false),
    leave: () => (picking = false),
    async click(pixel) {
      if (!picking) return;
      const found = await pick("floor", pixel);
      if (!found) return toast("There is no flat surface there. Click a wide, solid part of the floor.");
      const { centre } = session.layout; // The origin goes under the subject, wherever the click was.
      const zero = add(centre, found.normal, dot(sub(found.point, centre), found.normal));
      save({ ...withUp(session.alignment, found.normal), zero });
      arm(false);
    },
    update() {
      const { alignment } = session.edits;
      const tilt = degrees(Math.acos(Math.min(1, dot(session.alignment.up, session.layout.alignment.up))));
      floor.ariaPressed = String(picking);
      const along = session.alignment.up.findIndex((x) => Math.abs(x) > 0.99999);
      axis.value = along < 0 ? "" : `${along}${session.alignment.up[along] > 0 ? "+" : "-"}`;
      reset.disabled = !alignment;
      nudges.forEach((control) => control.update());
      if (picking) help.textContent = "Click the floor, or a table top, in the picture.";
      else if (session.edits.place)
        help.textContent = "The scene has a place on Earth, so levelling it also tilts its maps.";
      else if (alignment)
        help.textContent = `Levelled, ${tilt.toFixed(1)}° from the first guess. Exports stand on this grid.`;
      else help.textContent = "The grid is a first guess. Set the floor, and exports will stand on it.";
    },
  };
}
