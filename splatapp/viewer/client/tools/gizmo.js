// The axes in the stage's corner. A click on one looks from that side.

import { $, button } from "../dom.js";
import { AXES } from "../drawing/pen.js";
import { axesOf, dot } from "../vectors.js";

const SIDES = { right: [0, 1], left: [0, -1], back: [1, 1], front: [1, -1], top: [2, 1], bottom: [2, -1] };
const LETTERS = { right: "R", front: "F", top: "T" };
const ARM = 30;

export function gizmo(session, orbit) {
  const ends = Object.keys(SIDES).map((side) => {
    const title = `Look from the ${side}`;
    const end = button(LETTERS[side] ?? "", () => orbit.lookFrom(side), { title, "aria-label": title });
    end.style.setProperty("--axis", AXES[SIDES[side][0]]);
    return end;
  });
  $("gizmo").append(...ends);
  return ({ eye, context }) => {
    const { offsetLeft, offsetTop, offsetWidth } = $("gizmo");
    const [axes, middle] = [axesOf(session.alignment), offsetWidth / 2];
    Object.entries(SIDES).forEach(([side, [axis, sign]], i) => {
      const [x, y, depth] = eye.axes.map((own) => sign * ARM * dot(own, axes[axis]));
      Object.assign(ends[i].style, {
        left: `${middle + x}px`,
        top: `${middle + y}px`,
        zIndex: Math.round(ARM - depth),
      });
      if (!LETTERS[side]) return;
      context.beginPath();
      context.moveTo(offsetLeft + middle, offsetTop + middle);
      context.lineTo(offsetLeft + middle + x, offsetTop + middle + y);
      Object.assign(context, { strokeStyle: AXES[axis], lineWidth: 2 }).stroke();
    });
  };
}
