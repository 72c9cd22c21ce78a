"use strict";
// The data, what the user has picked, and what every view needs.
// Names come from the model, so they reach the page only as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const { profile, shownScopes, sweep, timeline } = JSON.parse(byId("data").textContent);
const kernels = profile.kernels;

/** The open kernel, and those that fit the search. Each view redraws itself on a change. */
const state = { selected: null, matching: new Set(kernels) };
const views = [];

function update(change) {
  Object.assign(state, change);
  for (const draw of views) draw();
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== null) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** A function among the attributes listens for the event of that name, and null is left out. */
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("sweep").namespaceURI, tag), attributes, children);

const digits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const number = (value) => digits.format(value);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const counted = (count, noun) => `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;

function withUnit(value, units) {
  let unit = 0;
  for (; unit < units.length - 1 && Math.abs(value) >= 999.5; ++unit) value /= 1000;
  return value === 0 ? "0" : `${number(value)} ${units[unit]}`.trim();
}
const duration = (ms) => withUnit(ms * 1e6, ["ns", "\u00b5s", "ms", "s"]);
const size = (bytes) => withUnit(bytes, ["B", "kB", "MB", "GB"]);

/** A step of 1, 2 or 5 times a power of ten that cuts `range` into at most `count` parts. */
function roundStep(range, count) {
  const power = 10 ** Math.floor(Math.log10(range / count));
  return power * ([1, 2, 5].find((factor) => factor * power * count >= range) ?? 10);
}

// The slowest operators get a colour each.
const PALETTE = ["#3f7fdc", "#ee8a2e", "#2fa37a", "#c75fa8", "#d4b013", "#7f68d6", "#d9574f"];
const OTHER_COLOUR = "#8f99a8";
const colours = new Map(
  profile.operators.slice(0, PALETTE.length).map((total, rank) => [total.name, PALETTE[rank]]));
const colourOf = (op) => colours.get(op) ?? OTHER_COLOUR;
const swatch = (op) => html("span", { class: "swatch", style: `background: ${colourOf(op)}` });

/** As in "2 x Conv2D + Relu". */
function operatorsOf(kernel) {
  const counts = new Map([[kernel.op, 0]]);
  for (const { op } of kernel.nodes) counts.set(op, (counts.get(op) ?? 0) + 1);
  const parts = [...counts].map(([op, count]) => (count > 1 ? `${count} \u00d7 ${op}` : op));
  return parts.slice(0, 4).join(" + ") + (parts.length > 4 ? " + \u2026" : "");
}

const describe = (kernel) =>
  `${kernel.name}\n${operatorsOf(kernel)}\n${duration(kernel.ms)}, ${percent(kernel.share)} of ` +
  `the request; ${number(kernel.gflops)} GFLOP/s, ${number(kernel.gb_per_s)} GB/s`;

/** Shows `text` beside the pointer, or hides the tip if there is none. */
function showTip(event, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
}

const tipped = (text) => ({
  pointermove: (event) => showTip(event, text()),
  pointerleave: (event) => showTip(event, ""),
});
