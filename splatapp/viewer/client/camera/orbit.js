// The tab's camera. Its pose is a target, a direction to it, a distance and a lens, and it never rolls.

import { add, along, axesOf, clamp, cross, degrees, dot, length, mix, radians, scale, sub, unit } from "../vectors.js";
import { Eye } from "./eye.js";

const FOV = 55;
const FLAT_FOV = 1; // So long a lens has no perspective to speak of, which top and side views need.
const STEEPEST = radians(89.95);
const GLIDE_MILLISECONDS = 350;
const slope = (fov) => Math.tan(radians(fov) / 2);

export class Orbit {
  #session;
  #stage;
  #glide = null;
  onmove = () => {};
  onleave = () => {}; // The user has moved it, as opposed to a button.

  constructor(session, stage) {
    [this.#session, this.#stage] = [session, stage];
  }

  get pose() {
    return (this.#session.settings.camera ??= this.#opening());
  }

  get #aspect() {
    return this.#stage.clientWidth / Math.max(1, this.#stage.clientHeight);
  }

  /** How much of the scene a CSS pixel spans at the target. */
  get pixelSize() {
    return (2 * this.pose.distance * slope(this.pose.fov)) / this.#stage.clientHeight;
  }

  eye() {
    const { target, forward, distance, fov, flat } = this.pose;
    const [right] = axesOf({ up: this.#session.alignment.up, ahead: forward });
    const away = flat ? (distance * slope(fov)) / slope(FLAT_FOV) : distance;
    return new Eye({
      position: add(target, forward, -away),
      ahead: forward,
      up: unit(cross(right, forward)),
      fov: flat ? FLAT_FOV : fov,
      near: away - distance, // What was behind the camera stays out of sight, such as the sky or a ceiling.
      width: Math.max(1, this.#stage.clientWidth),
      height: Math.max(1, this.#stage.clientHeight),
    });
  }

  /** Where it stands with its own lens, as a keyframe. */
  keyframe() {
    const { target, forward, distance, fov } = this.pose;
    return { position: add(target, forward, -distance), forward, fov };
  }

  set(changes) {
    this.#glide = null;
    this.#session.settings.camera = { ...this.pose, ...changes };
    this.onmove();
  }

  get gliding() {
    return this.#glide !== null;
  }

  glide(changes) {
    const [from, to, start] = [this.pose, { ...this.pose, flat: false, ...changes }, performance.now()];
    if (matchMedia("(prefers-reduced-motion)").matches) return this.set(to);
    const [[yaw, pitch], [lastYaw, lastPitch]] = [this.#angles(from.forward), this.#angles(to.forward)];
    const turn = Math.atan2(Math.sin(lastYaw - yaw), Math.cos(lastYaw - yaw));
    const step = () => {
      if (this.#glide !== step) return;
      const time = (performance.now() - start) / GLIDE_MILLISECONDS;
      if (time >= 1) return this.set(to);
      const share = time * time * (3 - 2 * time);
      this.set({
        target: mix(from.target, to.target, share),
        forward: this.#direction(yaw + share * turn, pitch + share * (lastPitch - pitch)),
        distance: from.distance * (to.distance / from.distance) ** share,
        fov: from.fov + share * (to.fov - from.fov),
        flat: from.flat && to.flat,
      });
      requestAnimationFrame((this.#glide = step));
    };
    requestAnimationFrame((this.#glide = step));
  }

  turn(yaw, pitch) {
    const angles = this.#angles(this.pose.forward);
    this.#move({ forward: this.#direction(angles[0] + yaw, angles[1] + pitch), flat: false });
  }

  /** By so much to the right, down and forward in the picture. */
  slide(amounts) {
    this.#move({ target: along(this.pose.target, this.eye().axes, amounts) });
  }

  zoom(factor) {
    const { radius } = this.#session.layout;
    this.#move({ distance: clamp(this.pose.distance * factor, radius / 1000, radius * 1000) });
  }

  /** Turns to `point`, comes somewhat nearer, and orbits it from then on. */
  focus(point) {
    const offset = sub(point, this.keyframe().position);
    this.onleave();
    if (this.pose.flat) this.glide({ target: point, flat: true });
    else this.glide({ target: point, forward: unit(offset), distance: 0.7 * length(offset) });
  }

  home() {
    this.onleave();
    this.glide(this.#opening());
  }

  /** Looks at the crop or the subject along an axis, without perspective. */
  lookFrom(side) {
    const angles = { top: [0, -90], bottom: [0, 90], front: [0, 0], back: [180, 0], right: [-90, 0], left: [90, 0] };
    const { crop } = this.#session.edits;
    const { centre, radius } = this.#session.layout;
    const pose = this.#around(crop?.centre ?? centre, crop ? 0.42 * length(crop.size) : radius, 0);
    this.onleave();
    this.glide({ ...pose, forward: this.#direction(...angles[side].map(radians)), flat: true });
  }

  /** Keeps its direction, and shows the whole of a crop. */
  backAwayFrom({ centre, size }) {
    this.glide({ ...this.#around(centre, 0.42 * length(size), 0), forward: this.pose.forward });
  }

  /** From above, far enough away to show `points`. */
  overview(points) {
    const { centre, radius } = this.#session.layout;
    const distances = points.map((point) => length(sub(point, centre))).sort((a, b) => a - b);
    this.onleave();
    this.glide(this.#around(centre, Math.max(radius, 0.75 * (distances[Math.floor(0.9 * points.length)] ?? 0)), 40));
  }

  /** The pose of a photo, with a lens that fits all of it on the stage. */
  atPhoto({ position, axes: [, down, forward], slopes }) {
    const rise = dot(forward, this.#session.alignment.up);
    const heading = Math.abs(rise) > 0.98 ? this.#angles(scale(down, Math.sign(rise)))[0] : this.#angles(forward)[0];
    const fov = degrees(2 * Math.atan(Math.max(slopes[1], slopes[0] / this.#aspect)));
    return this.atKeyframe({ position, forward: this.#direction(heading, Math.asin(clamp(rise, -1, 1))), fov });
  }

  atKeyframe({ position, forward, fov }) {
    const { centre, radius } = this.#session.layout;
    const distance = Math.max(dot(sub(centre, position), forward), radius / 4);
    return { target: add(position, forward, distance), forward, distance, fov: Math.min(fov, 150), flat: false };
  }

  #move(changes) {
    this.onleave();
    this.set(changes);
  }

  #opening() {
    const { photos, opening, centre, radius, elevation } = this.#session.layout;
    const pose = opening === null ? this.#around(centre, radius, elevation) : this.atPhoto(photos[opening]);
    return { ...pose, fov: Math.min(pose.fov, 85) };
  }

  #around(target, radius, elevation) {
    const distance = (1.25 * radius) / Math.sin(Math.atan(slope(FOV) * Math.min(1, this.#aspect)));
    return { target, forward: this.#direction(0, -radians(elevation)), distance, fov: FOV, flat: false };
  }

  #angles(forward) {
    const [right, ahead, up] = axesOf(this.#session.alignment).map((axis) => dot(axis, forward));
    return [Math.atan2(right, ahead), Math.asin(clamp(up, -1, 1))];
  }

  #direction(yaw, pitch) {
    const rise = clamp(pitch, -STEEPEST, STEEPEST);
    const amounts = [Math.sin(yaw) * Math.cos(rise), Math.cos(yaw) * Math.cos(rise), Math.sin(rise)];
    return along([0, 0, 0], axesOf(this.#session.alignment), amounts);
  }
}
