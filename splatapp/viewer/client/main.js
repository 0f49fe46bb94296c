// Joins the parts of the viewer's page.

import { isTyping, listenToKeys, listenToPointers } from "./camera/controls.js";
import { Orbit } from "./camera/orbit.js";
import { $, button, el } from "./dom.js";
import { Picture } from "./drawing/picture.js";
import { header } from "./header.js";
import { cropPage } from "./pages/crop.js";
import { erasePage } from "./pages/erase.js";
import { exportPage } from "./pages/export.js";
import { levelPage } from "./pages/level.js";
import { measurePage } from "./pages/measure.js";
import { pathPage } from "./pages/path.js";
import { photosPage } from "./pages/photos.js";
import { viewPage } from "./pages/view.js";
import { Session } from "./session.js";
import { gizmo } from "./tools/gizmo.js";
import { clamp } from "./vectors.js";

export const session = new Session();
export const orbit = new Orbit(session, $("stage"));
const picture = new Picture(session, orbit);
const { settings } = session;

/** What the viewer finds under a pixel: `call` is "pick" for a point, or "floor" for a plane. */
async function pick(call, [x, y]) {
  const { eye } = picture;
  const at = [x / eye.width, y / eye.height].map((share) => clamp(share, 0, 1));
  return (await session.ask(call, { eye: eye.fields(), at }))?.found;
}

// A page has a `label`, its `parts` and `update()`. It may have `draw(pen)`, `grid`, `cursor()`, `keys`, `escape()`,
// `leave()` and `offered()`, and what `listenToPointers` takes.
const makers = {
  view: viewPage,
  level: levelPage,
  crop: cropPage,
  erase: erasePage,
  measure: measurePage,
  photos: photosPage,
  path: pathPage,
  export: exportPage,
};
const pages = Object.fromEntries(
  Object.entries(makers).map(([name, make]) => [name, make({ session, orbit, picture, pick })]),
);
let open = null;

for (const [name, page] of Object.entries(pages)) {
  const choose = () => session.set({ page: name, folded: settings.page === name && !settings.folded });
  $("tabs").append((page.tab = button(page.label, choose, { role: "tab" })));
  $("pages").append(
    (page.panel = el("section", { role: "tabpanel", "aria-label": page.label, hidden: true }, ...page.parts)),
  );
}

const showHeader = header(session);
session.onchange(() => {
  const usable = session.layout && session.state.model;
  showHeader();
  document.body.classList.toggle("empty", !usable);
  document.body.classList.toggle("folded", settings.folded);
  if (usable && pages[settings.page].offered?.() === false) settings.page = "view";
  const chosen = usable ? pages[settings.page] : null;
  if (open !== chosen) {
    open?.leave?.();
    $("body").scrollTop = $("pages").scrollTop = 0;
  }
  open = chosen;
  for (const page of Object.values(pages)) {
    page.tab.ariaSelected = String(page === open);
    [page.tab.hidden, page.panel.hidden] = [!usable || page.offered?.() === false, page !== open];
  }
  open?.update();
  $("overlay").style.cursor = open?.cursor?.() || "";
  picture.wake();
});

const drawGizmo = gizmo(session, orbit);
orbit.onmove = picture.wake;
picture.overlay = (pen) => {
  if (settings.grid || open?.grid)
    pen.grid(session.alignment, session.layout.centre, session.layout.radius, session.metresPerUnit ?? 1);
  open?.draw?.(pen);
  drawGizmo(pen);
};

listenToPointers(
  $("overlay"),
  orbit,
  () => picture.eye && open,
  async (pixel) => {
    const found = await pick("pick", pixel);
    if (found) orbit.focus(found.point);
  },
);
listenToKeys(orbit, () => (open ? Math.min(session.layout.radius, orbit.pose.distance) : 0));
addEventListener("keydown", (event) => {
  if (!open || isTyping(event)) return;
  const key = event.key.toLowerCase();
  // AltGr, which some keyboards need for brackets, comes as Ctrl with Alt.
  if ((event.ctrlKey && !event.altKey) || event.metaKey) {
    if (key !== "z" && key !== "y") return;
    event.preventDefault();
    session.queue(key === "y" || event.shiftKey ? "redo" : "undo");
  } else if (!(event.repeat && key === "k")) ({ escape: open.escape, h: () => orbit.home(), ...open.keys })[key]?.();
});
session.changed();
