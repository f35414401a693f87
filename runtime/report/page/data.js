// Unpacks the figures, and fills the heading. Names come from the model, so they reach the page
// only as text nodes or on a canvas.
const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("data").textContent);

function element(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function scaled(value, base, units, digits = 3) {
  let unit = 0;
  for (; value >= base && unit < units.length - 1; unit++) value /= base;
  return `${Number(value.toPrecision(digits))} ${units[unit]}`.trim();
}
const timeText = (ns, digits) => scaled(ns, 1000, ["ns", "µs", "ms", "s"], digits);
const bytesText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const countText = (count) => scaled(count, 1000, ["", "k", "M", "G", "T", "P"]);
const shareText = (ns) => `${(100 * ns / (run.time_ns || 1)).toFixed(1)}%`;
const percent = (share) => `${(100 * share).toFixed(0)}%`;
const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (items, key) => items.reduce((a, b) => (key(b) > key(a) ? b : a));

const COLLECTIVE = run.activities.findIndex(({ key }) => key === "collective");
const texts = Object.keys(run.texts);
const statements = new Map(run.statements.map(
  ([id, op, scope, opcode, engine, operands, count, busy, bytes, flops, elements, ...path]) => [id, {
    id, name: `I-${id - run.first_statements.findLast((first) => first <= id)}`,
    op: run.ops[op], scope, count, busy, bytes, flops, elements, path,
    opcode: texts[opcode], engine: texts[engine], operands: texts[operands],
  }]));

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return [...groups.values()];
}

// The sums over some statements.
function costOf(members) {
  const total = (key) => sum(members.map(key));
  const [engine, busy] = largest(
    groupBy(members, (s) => s.engine).map((same) => [same[0].engine, sum(same.map((s) => s.busy))]),
    (pair) => pair[1]);
  const time = total((s) => sum(s.path));
  const compute = total((s) => s.path[0] ?? 0), memory = total((s) => s.path[1] ?? 0);
  const shares = { compute, memory, waiting: time - compute - memory };
  const bound = !time ? { DMA: "memory", CC: "network" }[engine] ?? "compute"
    : total((s) => s.path[COLLECTIVE] ?? 0) > time / 2 ? "network"
    : largest(Object.keys(shares), (key) => shares[key]);
  return {
    members, engine, busy, time, bound, count: total((s) => s.count), bytes: total((s) => s.bytes),
    flops: total((s) => s.flops), elements: total((s) => s.elements),
  };
}

function showHeading() {
  document.title = byId("title").textContent =
    `${run.model} on ${run.target}${run.cores > 1 ? `, ${run.cores} cores` : ""}`;
  byId("verdict").textContent =
    [`Bottleneck — ${run.verdict}`, `Error band — ${run.error_band.text}`,
     ...run.assumptions.map((text) => `Assumed — ${text}`)].join("\n");
  const bytes = run.hbm_read_bytes + run.hbm_write_bytes, ns = run.time_ns || 1;
  const use = (engine) => shareText(run.engines[engine].busy_ns);
  for (const [label, value, note] of [
    ["Simulated time", timeText(run.time_ns, 4), `${run.instructions.toLocaleString("en")} instructions${run.runs > 1 ? ` in ${run.runs} runs` : ""}`],
    ["With the host", timeText(run.end_to_end_ns, 4), "dispatch and copies over PCIe"],
    ["Matmul rate", `${countText(run.flops / ns * 1e9)}FLOP/s`, `${percent(run.peak_flops_share)} of peak, Tensor busy ${use("tensor")}`],
    ["Vector engine busy", use("vector"), `Scalar ${use("scalar")}, GpSimd ${use("gpsimd")}`],
    ["HBM traffic", `${countText(bytes / ns * 1e9)}B/s`, `${percent(run.peak_bandwidth_share)} of peak, ${bytesText(bytes)} in all`],
    ["HBM peak", bytesText(run.hbm_peak_bytes), `of ${bytesText(run.hbm_capacity_bytes)}`],
    ["SBUF peak", bytesText(run.sbuf_peak_bytes), `of ${bytesText(run.sbuf_bytes)}`],
  ]) {
    const card = element(byId("figures"), "div", label);
    element(card, "b", value);
    card.append(note);
  }
}
showHeading();

const BOUND_COLORS = { compute: "#3b76e0", memory: "#1aa392", waiting: "#ee8f2b" };
const ACTIVITY_COLORS = [BOUND_COLORS.compute, BOUND_COLORS.memory, BOUND_COLORS.waiting,
                         "#f3c74b", "#dc5a5a", "#a66bd4", "#e58fbf", "#8a6f5c", "#4a5568", "#17becf"];
