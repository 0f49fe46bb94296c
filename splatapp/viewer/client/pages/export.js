// The Export page: the scene or its picture as a download.

import { button, buttons, count, el, fill, heading, hint, row, saveFile, select, toast } from "../dom.js";

const FORMATS = {
  ".ply": "PLY, full quality",
  ".compressed.ply": "Compressed PLY",
  ".sog": "SOG, smallest",
  ".spz": "SPZ, small",
  ".splat": ".splat, one colour from all sides",
};
const SHORTEST_SCREENSHOT = 1920; // pixels along the longer side
const [LONGEST_SIDE, MOST_PIXELS] = [8192, 39_000_000];
const NO_EDITS = { crop: null, min_opacity: 0, min_views: 0, remove_floaters: false, erasures: [], keyframes: [] };

export function exportPage({ session, orbit, picture }) {
  const formats = select("Format", {}, () => {});
  const [summary, commands] = [hint(), hint()];

  const slow = (label, work, more) => {
    const made = button(
      label,
      async () => {
        Object.assign(made, { working: true, disabled: true, textContent: "Preparing…" });
        await work();
        Object.assign(made, { working: false, disabled: false, textContent: label });
      },
      more,
    );
    return made;
  };
  async function scene() {
    const suffix = formats.value;
    const answer = await session.ask("download", { suffix });
    const { model, kept } = session.state;
    if (answer) saveFile(`${model.stem}${kept < model.count ? "-cleaned" : ""}${suffix}`, answer.payload);
    if (answer?.notes.length) toast(answer.notes.join(" "));
  }
  async function screenshot() {
    const [eye, { mode, background }] = [orbit.eye(), picture.look];
    const longer = Math.max(eye.width, eye.height);
    const wanted = Math.max(devicePixelRatio, SHORTEST_SCREENSHOT / longer);
    const density = Math.min(wanted, LONGEST_SIDE / longer, Math.sqrt(MOST_PIXELS / eye.width / eye.height));
    const answer = await session.ask("draw", { eye: eye.fields(density), mode, background, lossless: true });
    if (answer) saveFile(`${session.state.model.stem}.png`, answer.payload);
  }
  const download = slow("Download", scene, { className: "primary" });
  const reset = button("Reset all edits", () => {
    const { metres_per_unit } = session.edits;
    session.edit(metres_per_unit ? NO_EDITS : { ...NO_EDITS, alignment: null });
    if (metres_per_unit) toast("The scale and the level are kept. splat align --clear forgets them.");
  });

  return {
    label: "Export",
    parts: [
      row("Format", formats),
      buttons(download, slow("Screenshot", screenshot)),
      summary,
      heading("Edits"),
      commands,
      buttons(reset),
    ],
    update() {
      const { model, kept, saving } = session.state;
      const { formats: suffixes } = session.layout;
      fill(formats, suffixes, () => suffixes.map((value) => el("option", { value }, FORMATS[value] ?? value)));
      download.disabled = download.working || !kept;
      const caveat = model.caveat && ` This is ${model.caveat}.`;
      summary.textContent = `The download holds the ${count(kept)} Gaussians that you see, levelled as you see them.${caveat}`;
      if (!session.edits.alignment)
        summary.textContent = `The download holds the ${count(kept)} Gaussians that you see.${caveat}`;
      commands.textContent = {
        automatic: `They are saved in ${saving.file} as you work. splat export, mesh and render use them. The model itself never changes.`,
        "on request": `Save keeps them in ${saving.file}, for splat export, mesh and render. The file itself never changes.`,
        never: "This viewer does not save edits, but the download has them.",
      }[saving.when];
    },
  };
}
