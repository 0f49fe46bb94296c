// The panel's controls. Text only ever becomes a text node, so a file's name cannot be markup.

import { clamp } from "./vectors.js";

export const $ = (id) => document.getElementById(id);
export const count = (n) => n.toLocaleString("en");

export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...children.filter(Boolean));
  return element;
}

export const button = (text, onclick, more = {}) => el("button", { type: "button", onclick, ...more }, text);
export const buttons = (...children) => el("div", { className: "buttons" }, ...children);
export const hint = (text = "") => el("p", { className: "hint" }, text);
export const heading = (text) => el("h2", {}, text);
export const group = (...children) => el("div", { className: "group" }, ...children);
export const row = (label, ...controls) => el("div", { className: "row" }, el("span", {}, label), ...controls);

/** Replaces the children only if `key` has changed, which leaves a click or the focus on them alone. */
export function fill(parent, key, children) {
  const text = JSON.stringify(key);
  if (parent.filledWith !== text) parent.replaceChildren(...children());
  parent.filledWith = text;
}

/** Buttons of which one is pressed. `options` maps values to labels. */
export function choice(label, options, onchoose) {
  const all = Object.entries(options).map(([value, text]) => button(text, () => onchoose(value), { value }));
  const element = el("div", { className: "choice", role: "group", "aria-label": label }, ...all);
  element.show = (chosen) => all.forEach((b) => b.setAttribute("aria-pressed", b.value === chosen));
  element.option = (value) => all.find((b) => b.value === value);
  return element;
}

export function select(label, options, onchoose) {
  const all = Object.entries(options).map(([value, text]) => el("option", { value }, text));
  return el("select", { "aria-label": label, onchange: (event) => onchoose(event.target.value) }, ...all);
}

export function check(label, onchange) {
  const box = el("input", { type: "checkbox", onchange: () => onchange(box.checked) });
  return Object.assign(el("label", { className: "check" }, box, label), { show: (on) => (box.checked = on) });
}

/** A typed number, in which a comma is a decimal point. One out of range is refused, never clamped. */
export function number(label, { least = -1e15, most = 1e15, whole = false }, onchange) {
  const input = el("input", { type: "text", autocomplete: "off", "aria-label": label });
  if (least >= 0) input.inputMode = "decimal"; // A phone's decimal keypad has no minus.
  let shown = "";
  input.oninput = () => (input.typing = true);
  input.onblur = () => input.show();
  input.onkeydown = (event) => {
    if (event.key === "Escape") ((input.typing = false), input.show());
    if (event.key === "Escape" || event.key === "Enter") (event.stopPropagation(), input.blur());
  };
  input.onchange = () => {
    if (input.value === shown) return;
    const text = input.value.trim().replace(",", ".").replace("−", "-");
    const value = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text) ? Number(text) : NaN;
    input.typing = false;
    if (value >= least && value <= most && (!whole || Number.isInteger(value))) return onchange(value);
    const range = most < 1e15 ? ` from ${least} to ${most}` : least > 0 ? " above 0" : "";
    toast(`${label}: “${input.value}” is not a ${whole ? "whole " : ""}number${range}.`);
    input.show();
  };
  input.show = (value) => {
    if (value !== undefined) shown = String(+value.toFixed(clamp(2 - Math.floor(Math.log10(Math.abs(value))), 3, 5)));
    if (!input.typing || document.activeElement !== input) input.value = shown;
  };
  return input;
}

export const newGesture = () => Math.random().toString(36).slice(2);

/** A slider with its number. `onchange` gets the value, and a name that is the same throughout one drag. */
export function slider(label, { least, most, step, typed = {} }, onchange) {
  const range = el("input", { type: "range", min: least, max: most, step, "aria-label": `${label} slider` });
  const field = number(label, { least, most, whole: step === 1, ...typed }, (value) => onchange(value));
  let gesture = null;
  range.oninput = () => onchange(range.valueAsNumber, (gesture ??= newGesture()));
  range.onchange = () => (gesture = null);
  const show = (value) => (field.show(value), gesture || (range.value = value));
  return Object.assign(row(label, range, field), { show });
}

let toastTimer;

export function toast(text) {
  Object.assign($("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), 3000 + 40 * text.length);
}

export function saveFile(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A colour ramp between two labels. */
export function legend(stops, from, to) {
  const bar = el("i");
  bar.style.background = `linear-gradient(90deg,${stops.map((rgb) => `rgb(${rgb.map((x) => 255 * x)})`)})`;
  return el("div", { className: "legend" }, from, bar, to);
}
