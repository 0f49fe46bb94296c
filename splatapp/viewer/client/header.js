// What the panel shows on every page: the run and its training, the timeline, and the edits that are in force.

import { $, button, count, fill } from "./dom.js";

const ENDED = { Finished: "Training has finished.", Stopped: "Training has stopped." };

export function header(session) {
  let [wantedStep, loading] = [undefined, false];

  $("pause").onclick = () => session.ask("pause", { paused: !session.state.status.paused });
  $("undo").onclick = () => session.queue("undo");
  $("redo").onclick = () => session.queue("redo");
  $("save").onclick = () => session.queue("save");
  $("timeline").oninput = async () => {
    wantedStep = session.state.steps[$("timeline").valueAsNumber] ?? null;
    if (loading) return;
    loading = true;
    for (let step; step !== wantedStep;) await session.ask("show", { step: (step = wantedStep) });
    loading = false;
    session.set({ step: session.state.earlier });
  };

  return () => {
    const { title, model, steps, earlier } = session.state;
    showNotice(session);
    if (title === undefined) return;
    document.title = `${title} · splatapp`;
    $("title").textContent = $("title").title = title;
    showFacts(session.state);
    showTraining(session);
    $("history").hidden = !model || (!steps.length && session.state.curve.length < 2);
    showCurve(session.state);
    $("timeline").hidden = !steps.length;
    if (!loading)
      Object.assign($("timeline"), {
        max: steps.length,
        value: earlier === null ? steps.length : steps.indexOf(earlier),
      });
    showEdits(session);
  };
}

function showNotice({ state, ready, pending }) {
  let text = state.saving?.problem;
  if (!ready && state.title === undefined) text = "Connecting…";
  else if (!ready && !state.closing) text = "The connection is lost. Trying again…";
  else if (!ready)
    text = `${ENDED[state.status?.state] ?? "The viewer has closed."} Run splat view on this port, and this tab carries on.`;
  else if (!state.model) text = "Waiting for the first model…";
  else if (!state.kept && !pending.length) text = "The edits leave nothing. Undo, or loosen the crop or the filters.";
  Object.assign($("notice"), { textContent: text, hidden: !text });
}

function showFacts({ model, kept }) {
  const amount = model && `${kept < model.count ? `${count(kept)} of ` : ""}${count(model.count)} Gaussians`;
  const step = model?.step != null && `step ${count(model.step)}`;
  $("facts").textContent = [amount, step, model?.caveat].filter(Boolean).join(" · ");
}

function showTraining({ state: { status }, ready }) {
  $("training").hidden = !status;
  if (!status) return;
  const state = status.state === "Unfinished" ? "Not finished" : status.state;
  $("state").textContent = status.step ? `${state} at step ${count(status.step)}` : state;
  Object.assign($("progress"), { hidden: !status.pausable || status.progress === null, value: status.progress ?? 0 });
  Object.assign($("pause"), { hidden: !status.pausable || !ready, textContent: status.paused ? "Resume" : "Pause" });
}

/** The loss is on a logarithmic scale, and the figures are those of the step on screen. */
function showCurve({ curve, model, figures: { loss, psnr, psnr_step } }) {
  const scored =
    psnr !== null && `PSNR ${psnr.toFixed(2)} dB${psnr_step === model?.step ? "" : ` at step ${count(psnr_step)}`}`;
  $("figures").textContent = [loss !== null && `Loss ${loss.toPrecision(3)}`, scored].filter(Boolean).join(" · ");
  $("curve").toggleAttribute("hidden", curve.length < 2);
  if (curve.length < 2) return;
  const logs = curve.map(([, value]) => Math.log(value));
  const [least, most, last] = [Math.min(...logs), Math.max(...logs), Math.max(1, curve.at(-1)[0])];
  const points = curve.map(([step], i) => [(100 * step) / last, 95 - (90 * (logs[i] - least)) / (most - least || 1)]);
  $("loss").setAttribute("points", points.join(" "));
  $("now").setAttribute("d", `M${Math.min(100, (100 * (model?.step ?? last)) / last)} 0v100`);
}

function showEdits(session) {
  const { edits, pending, state } = session;
  const { saving, history, erasures } = state;
  const chips = [
    edits.alignment && ["Levelled", "level"],
    edits.metres_per_unit && ["In metres", "measure"],
    edits.crop && ["Cropped", "crop"],
    erasures && ["Erased", "erase"],
    edits.min_opacity && [`Opacity ≥ ${edits.min_opacity}`, "erase"],
    edits.min_views && [`Photos ≥ ${edits.min_views}`, "erase"],
    edits.remove_floaters && ["No floaters", "erase"],
    edits.keyframes.length > 1 && ["Camera path", "path"],
  ].filter(Boolean);
  fill($("chips"), chips, () => chips.map(([text, page]) => button(text, () => session.set({ page, folded: false }))));
  [$("undo").disabled, $("redo").disabled] = [!history.undo && !pending.length, !history.redo];
  const unsaved = saving.unsaved || pending.length > 0;
  const automatic = saving.when === "automatic" && !saving.problem && session.ready;
  $("save").hidden = !unsaved || automatic || saving.when === "never" || !session.ready;
  const [saved, touched] = [automatic ? "Saving…" : "Not saved", history.undo || history.redo];
  $("saved").textContent = unsaved
    ? $("save").hidden
      ? saved
      : ""
    : touched && saving.when !== "never"
      ? "Saved"
      : "";
}
