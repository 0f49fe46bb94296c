// The Path page: the keyframes that `splat render` flies through.

import { button, buttons, check, el, fill, group, hint, number, row } from "../dom.js";
import { WARM } from "../drawing/pen.js";
import { add, length, mix, sub, turned, unit } from "../vectors.js";

const ORBIT_KEYFRAMES = 8;

export function pathPage({ session, orbit, picture }) {
  let [poses, posesOf, playing] = [[], null, null]; // A pose is a position, a direction and a field of view.
  const save = (keyframes) => session.edit({ keyframes });
  const stop = () => playing && ((playing = null), session.changed());

  function circle() {
    const [{ position, forward, fov }, { target }, { up }] = [orbit.keyframe(), orbit.pose, session.alignment];
    const keyframes = Array.from({ length: ORBIT_KEYFRAMES }, (_, i) => {
      const angle = (2 * Math.PI * i) / ORBIT_KEYFRAMES;
      return {
        position: add(target, turned(sub(position, target), up, angle)),
        forward: turned(forward, up, angle),
        fov,
      };
    });
    session.edit({ keyframes, path_loops: true });
  }

  function play() {
    const start = performance.now();
    let last = orbit.pose;
    const frame = () => {
      if (playing !== frame) return;
      const at = ((performance.now() - start) / 1000 / session.edits.path_seconds) * (poses.length - 1);
      if (!(at < poses.length - 1) || poses.length < 2 || orbit.pose !== last) return stop(); // or the user has moved
      const pose = mix(poses[Math.floor(at)], poses[Math.floor(at) + 1], at % 1);
      orbit.set(orbit.atKeyframe({ position: pose.slice(0, 3), forward: unit(pose.slice(3, 6)), fov: pose[6] }));
      last = orbit.pose;
      requestAnimationFrame(frame);
    };
    requestAnimationFrame((playing = frame));
    session.changed();
  }

  async function fetchPoses() {
    const { keyframes, path_loops, alignment } = session.state.edits;
    const wanted = JSON.stringify([keyframes, path_loops, alignment]);
    if (wanted === posesOf || !session.ready || session.pending.length) return;
    posesOf = wanted;
    const found = keyframes.length > 1 ? ((await session.ask("path"))?.poses ?? []) : [];
    if (!session.ready) posesOf = null;
    if (wanted === posesOf) ((poses = found), session.changed());
  }

  const entry = (keyframe, i, all) =>
    el(
      "div",
      { className: "keyframe" },
      button(`Keyframe ${i + 1}`, () => orbit.glide(orbit.atKeyframe(keyframe)), { title: "Go there" }),
      button("Set", () => save(all.with(i, orbit.keyframe())), { title: "Replace it with this view" }),
      button("↑", () => save(all.with(i - 1, keyframe).with(i, all[i - 1])), {
        disabled: i === 0,
        "aria-label": `Move keyframe ${i + 1} earlier`,
      }),
      button("×", () => save(all.toSpliced(i, 1)), { "aria-label": `Remove keyframe ${i + 1}` }),
    );
  const addKeyframe = () => save([...session.edits.keyframes, orbit.keyframe()]);
  const preview = button("Preview", () => (playing ? stop() : play()));
  const seconds = number("Seconds", { least: 0.1, most: 3600 }, (path_seconds) => session.edit({ path_seconds }));
  const loops = check("Return to the start", (path_loops) => session.edit({ path_loops }));
  const details = group(
    row("Seconds", seconds),
    loops,
    buttons(
      preview,
      button("Clear", () => save([])),
    ),
  );
  const [help, list] = [hint(), el("div", { className: "list" })];
  const adders = buttons(
    button("Add keyframe", addKeyframe, { className: "primary", title: "Add this view (K)" }),
    button("Orbit from here", circle, { title: "Replace the path with a circle round the point in focus" }),
  );

  return {
    label: "Path",
    parts: [adders, help, details, list],
    keys: { k: addKeyframe },
    escape: stop,
    leave: () => (playing = null),
    draw(pen) {
      if (playing) return;
      const isClear = (point) => length(sub(point, picture.eye.position)) > session.layout.radius / 20;
      const points = poses.map((pose) => pose.slice(0, 3));
      pen.lines(
        points
          .slice(1)
          .map((point, i) => [points[i], point])
          .filter((ends) => ends.every(isClear)),
        WARM,
      );
      session.edits.keyframes.forEach(({ position, forward }, i) => {
        if (!isClear(position)) return;
        pen.lines([[position, add(position, forward, session.layout.radius / 5)]], "#fff");
        pen.mark(position, WARM, String(i + 1));
      });
    },
    update() {
      const { keyframes, path_seconds, path_loops } = session.edits;
      help.textContent =
        keyframes.length > 1
          ? "splat render follows this path."
          : "Add two or more views, and splat render flies through them.";
      details.hidden = keyframes.length < 2;
      preview.textContent = playing ? "Stop" : "Preview";
      preview.disabled = poses.length < 2;
      seconds.show(path_seconds);
      loops.show(path_loops);
      fill(list, keyframes, () => keyframes.map(entry));
      fetchPoses();
    },
  };
}
