"use strict";
// The headline figures, and the tables. A column has a `title`, a `cell` for each item, and a
// `key` if it sorts. Rows are made a page at a time, which keeps thousands of kernels quick.

const PAGE_ROWS = 25;
const MOST_TOTALS = 15;
const listing = { rows: PAGE_ROWS, column: null, reversed: false };

/** What makes an element work as a button, for the pointer and the keyboard. */
const pressable = (press) => ({
  tabindex: 0,
  click: press,
  keydown: (event) => event.key === "Enter" && press(),
});

const alignment = (column) => ({ class: column.text ? "text" : null });
const cells = (columns, item) =>
  columns.map((column) => html("td", alignment(column), ...[column.cell(item)].flat()));

function fillTable(id, columns, rows, heading = () => ({})) {
  const titles = columns.map((column) => html("th", { ...alignment(column), ...heading(column) }, column.title));
  byId(id).replaceChildren(html("thead", {}, html("tr", {}, ...titles)), html("tbody", {}, ...rows));
}

const KERNEL_COLUMNS = [
  { title: "node", text: true, cell: (k) => [swatch(k.op), k.name], key: (k) => k.name },
  { title: "fused operators", text: true, cell: operatorsOf, key: (k) => k.op },
  { title: "nodes", cell: (k) => k.nodes.length, key: (k) => -k.nodes.length },
  { title: "time", cell: (k) => duration(k.ms), key: (k) => -k.ms },
  { title: "share", cell: (k) => percent(k.share), key: (k) => -k.ms },
  { title: "GFLOP/s", cell: (k) => k.gflops.toFixed(1), key: (k) => -k.gflops },
  { title: "GB/s", cell: (k) => k.gb_per_s.toFixed(1), key: (k) => -k.gb_per_s },
  {
    title: "of roofline",
    cell: (k) => (k.bound ? `${Math.round(100 * k.of_roofline)}%` : ""),
    key: (k) => k.of_roofline ?? Infinity,
  },
  { title: "bound", cell: (k) => k.bound ?? "", key: (k) => k.bound ?? "" },
];

function listedKernels() {
  const listed = [...state.matching];
  const key = listing.column?.key;
  if (key) listed.sort((a, b) => (key(a) > key(b)) - (key(a) < key(b)));
  return listing.reversed ? listed.reverse() : listed;
}

function nodesRow(kernel) {
  const facts = `${kernel.kernel === null ? "Not generated code" : `Kernel ${kernel.kernel}`}: ` +
                `${counted(kernel.calls, "call")}, ${withUnit(kernel.flops, ["", "k", "M", "G"])} FLOPs, ` +
                `${size(kernel.bytes)} read and written.`;
  const nodes = kernel.nodes.map(({ name, op }) => html("li", {}, name, " ", html("span", { class: "quiet" }, op)));
  return html("tr", { class: "nodes" },
    html("td", { class: "text", colspan: KERNEL_COLUMNS.length }, facts, html("ul", {}, ...nodes)));
}

function drawKernels() {
  const listed = listedKernels();
  const shown = listed.slice(0, listing.rows);
  if (state.selected && !shown.includes(state.selected)) shown.unshift(state.selected);
  const rows = shown.flatMap((kernel) => {
    const open = kernel === state.selected;
    const toggle = () => {
      update({ selected: open ? null : kernel });
      byId("kernels").querySelector("tr.selected")?.focus();
    };
    const row = html("tr", { class: open ? "selected" : null, ...pressable(toggle) }, ...cells(KERNEL_COLUMNS, kernel));
    return open ? [row, nodesRow(kernel)] : [row];
  });
  fillTable("kernels", KERNEL_COLUMNS, rows, (column) => ({
    "aria-sort": column === listing.column ? "other" : null,
    ...pressable(() => {
      Object.assign(listing, { column, reversed: column === listing.column && !listing.reversed });
      drawKernels();
    }),
  }));
  const share = listed.reduce((sum, kernel) => sum + kernel.share, 0);
  byId("matches").textContent =
    `${listed.length.toLocaleString("en-US")} of ${counted(kernels.length, "group")}, ${percent(share)} of the request`;
  byId("more").hidden = listed.length <= listing.rows;
}

/** Opens a kernel that was picked in a chart. */
function reveal(kernel) {
  update({ selected: kernel });
  byId("kernels").querySelector("tr.nodes")?.scrollIntoView({ block: "nearest" });
}

const searchTexts = new Map(kernels.map((kernel) => [
  kernel,
  [kernel, ...kernel.nodes].map(({ name, op }) => `${name}\n${op}`).join("\n").toLowerCase(),
]));

/** Keeps the kernels whose nodes and operators hold every word. */
function search(query) {
  byId("search").value = query;
  const words = query.toLowerCase().split(/\s+/);
  const fits = (kernel) => words.every((word) => searchTexts.get(kernel).includes(word));
  listing.rows = PAGE_ROWS;
  update({ matching: new Set(kernels.filter(fits)), selected: null });
}

function drawTotals(id, title, totals, queryFor) {
  const columns = [
    { title, text: true, cell: (total) => total.name || "(no scope)" },
    { title: "groups", cell: (total) => total.kernels },
    { title: "time", cell: (total) => duration(total.ms) },
    { title: "share", cell: (total) => percent(total.share) },
    { title: "GFLOP/s", cell: (total) => (total.ms > 0 ? total.flops / total.ms / 1e6 : 0).toFixed(1) },
  ];
  fillTable(id, columns, totals.slice(0, MOST_TOTALS).map((total) => html("tr", pressable(() => {
    search(queryFor(total.name));
    byId("search").scrollIntoView();
  }), ...cells(columns, total))));
}

function change(before, after) {
  const added = (after ?? 0) - (before ?? 0);
  return html("span", { class: added < 0 ? "faster" : "slower" }, added < 0 ? "" : "+", duration(added));
}

function drawBaseline(baseline) {
  byId("baseline").hidden = false;
  byId("baseline-note").append(
    `${baseline.model}, ${settingOf(baseline)}. Latency went from ${duration(baseline.latency_ms)} ` +
    `to ${duration(profile.latency_ms)} (`, change(baseline.latency_ms, profile.latency_ms),
    `), and fused groups from ${baseline.kernel_count} to ${kernels.length}.`);
  const timeOrNone = (ms) => (ms === null ? "\u2013" : duration(ms));
  for (const title of ["operator", "node"]) {
    const columns = [
      { title, text: true, cell: (item) => item.name },
      { title: "before", cell: (item) => timeOrNone(item.before_ms) },
      { title: "after", cell: (item) => timeOrNone(item.after_ms) },
      { title: "change", cell: (item) => change(item.before_ms, item.after_ms) },
    ];
    const rows = baseline[`${title}s`].slice(0, 10).map((item) => html("tr", {}, ...cells(columns, item)));
    fillTable(`changed-${title}s`, columns, rows);
  }
}

const settingOf = ({ batch, device, workers, estimated }) =>
  `batch ${batch} on ${device} with ${counted(workers, "worker")}` +
  (estimated ? "; times are estimates from a cost model" : "");

function drawHeader() {
  document.title = `${profile.model}: Tilewright profile`;
  byId("model").textContent = profile.model;
  byId("setting").textContent = `Tilewright profile: ${settingOf(profile)}`;
  const traced = profile.kernel_ms + profile.waiting_ms + profile.overhead_ms;
  const part = (name, ms) => [`${name}, ${percent(ms && ms / traced)}`, duration(ms)];
  const figures = [
    ["latency", duration(profile.latency_ms)],
    part("in kernels", profile.kernel_ms),
    part("in small kernels", profile.small_kernel_ms),
    part("waiting", profile.waiting_ms),
    part("overhead", profile.overhead_ms),
    ["arena and scratch", size(profile.arena_bytes)],
  ];
  byId("figures").append(...figures.map(([name, value]) =>
    html("div", {}, html("b", {}, value), html("span", { class: "quiet" }, name))));
}

drawHeader();
if (profile.baseline) drawBaseline(profile.baseline);
drawTotals("operators", "operator", profile.operators, (name) => name);
const tellingScopes = new Set(shownScopes);
drawTotals("scopes", "scope", profile.scopes.filter(({ name }) => tellingScopes.has(name)),
           (name) => name && `${name}/`);
byId("search").oninput = (event) => search(event.target.value);
byId("more").onclick = () => {
  listing.rows *= 4;
  drawKernels();
};
views.push(drawKernels);
update({});
