// The charts over time, which share an axis and zoom together.
const SCOPE_COLORS = ["#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#76b7b2", "#b07aa1", "#edc948", "#9c755f"];
const tracks = run.timeline.tracks.filter((track) => track.name !== "Sync" || sum(track.spans.map((span) => span[2])) > run.time_ns / 1000);
const wholeView = [run.timeline.from, Math.max(run.timeline.to, run.timeline.from + 1)];
let marked = null; // the statements that the table has selected
let drag = null;
let view = wholeView;

function timeChart(id, hasLabels, y, paint) {
  const axes = ({ width }) => {
    const values = roundValues(...view, Math.max(1, Math.min(10, width / 100)));
    return { x: linearAxis(...view, values, (ns) => (hasLabels ? timeText(ns, 9) : "")), y };
  };
  const margins = { left: 100, right: 0, top: hasLabels ? 8 : 0, bottom: hasLabels ? 26 : 0 };
  return new Plot(id, margins, axes, (plot) => {
    const { ctx, left, top, width, height } = plot;
    ctx.rect(left, 0, width, top + height + 1);
    ctx.clip();
    paint(plot);
    ctx.fillStyle = "#3b76e033";
    if (drag) ctx.fillRect(drag.from, top, drag.to - drag.from, height);
  });
}

// Spans narrower than a pixel share it: its height shows how busy the track was.
function drawTrack({ ctx, left, width, x }, spans, bottom, height) {
  const columns = Math.ceil(width), perNs = width / (x.max - x.min);
  const busy = new Float32Array(columns), heaviest = new Float32Array(columns), owners = [];
  for (const [start, length, busyNs, , id] of spans) {
    const from = (start - x.min) * perNs, to = from + length * perNs;
    const end = Math.min(to - (to - from > 4 ? 1 : 0), columns); // a seam between neighbours
    for (let column = Math.max(0, Math.floor(from)); column < end; column++) {
      const cover = to - from > 4 ? 1 : Math.min(to, column + 1) - Math.max(from, column);
      const share = cover * busyNs / (length || 1), weight = share + (marked?.has(id) ? 1 : 0);
      busy[column] += share;
      if (weight > heaviest[column]) [heaviest[column], owners[column]] = [weight, id];
    }
  }
  owners.forEach((id, column) => {
    const color = SCOPE_COLORS[Math.abs(statements.get(id).scope) % SCOPE_COLORS.length];
    const filled = Math.max(1, height * Math.min(1, busy[column]));
    ctx.fillStyle = !marked || marked.has(id) ? color : "#dde2e9";
    ctx.fillRect(Math.round(left) + column, bottom - filled, 1, filled);
  });
}

function drawTracks(chart) {
  const { top, height } = chart, row = height / tracks.length;
  tracks.forEach((track, i) => drawTrack(chart, track.spans, top + (i + 0.88) * row, 0.76 * row));
}

// Fills the area under levels that each last for one step of time.
function drawSteps(chart, { step, levels }, fillStyle, strokeStyle) {
  const { ctx } = chart, inView = (ns) => Math.min(Math.max(ns, view[0]), view[1]);
  chart.trace(levels.flatMap((level, bin) => [[inView(bin * step), level], [inView((bin + 1) * step), level]]));
  if (strokeStyle) Object.assign(ctx, { strokeStyle }).stroke();
  for (const ns of [levels.length * step, 0]) ctx.lineTo(chart.xPixel(inView(ns)), chart.yPixel(0));
  Object.assign(ctx, { fillStyle }).fill();
}

// Each activity's area lies behind those of the ones before it.
function drawPath(chart) {
  const totals = [];
  const stack = run.activities.map(({ permille: { step, levels } }) =>
    ({ step, levels: levels.map((level, bin) => (totals[bin] = (totals[bin] ?? 0) + level)) }));
  for (let i = stack.length - 1; i >= 0; i--) drawSteps(chart, stack[i], ACTIVITY_COLORS[i]);
}

const memoryAxis = (bytes, unit) =>
  linearAxis(0, bytes / unit, [0, bytes / unit / 2, bytes / unit], (value) => bytesText(value * unit));

byId("timeline").parentNode.style.height = `${sum(tracks.map(() => tracks.length > 10 ? 18 : 26)) + 34}px`;
const timeCharts = [
  timeChart("timeline", true,
    { ...rowAxis(tracks.map((track) => track.name)), lines: [...tracks.keys(), tracks.length] }, drawTracks),
  timeChart("path", false, { min: 0, max: 1000, ticks: [] }, drawPath),
  timeChart("sbuf", true, memoryAxis(run.sbuf_bytes, 1024),
    (chart) => drawSteps(chart, run.sbuf_kib, "#c5d3ea", "#4e79a7")),
  timeChart("hbm", true, memoryAxis(run.hbm_peak_bytes || 1, 1),
    (chart) => drawSteps(chart, run.hbm_in_use, "#b9e3dd", "#1aa392")),
];

function zoom(from, to) {
  const [min, max] = [Math.max(from, wholeView[0]), Math.min(to, wholeView[1])];
  if (max - min >= 1) view = [min, max];
  timeCharts.forEach((chart) => chart.draw());
}

function mark(members) {
  marked = members && new Set(members.map((statement) => statement.id));
  timeCharts[0].draw();
}

function spanAt({ offsetX, offsetY }) {
  const { top, width, height } = timeCharts[0];
  const spans = tracks[Math.floor((offsetY - top) / height * tracks.length)]?.spans ?? [];
  const ns = timeCharts[0].xValue(offsetX), pixel = (view[1] - view[0]) / width;
  const within = (slack) => spans.find(([start, length]) => start - slack <= ns && ns <= start + length + slack);
  return within(0) ?? within(2 * pixel);
}

function describeSpan([start, length, busy, count, id]) {
  const { name, op, opcode, operands } = statements.get(id);
  return [
    `${op.name}   ${op.source ?? ""}`,
    count > 1 ? `${count} instructions, busy ${timeText(busy)}, chiefly ${opcode}` : `${name} ${opcode} ${operands}`,
    `${timeText(length)} from ${timeText(start, 7)}`,
  ];
}

for (const chart of timeCharts) {
  const canvas = chart.canvas, timeAt = (pixel) => chart.xValue(pixel);
  const spanUnder = (event) => (chart === timeCharts[0] ? spanAt(event) : null);
  canvas.onpointerdown = (event) => {
    drag = { from: event.offsetX, to: event.offsetX };
    if (event.isTrusted) canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const span = !drag && spanUnder(event);
    showTip(event, span && describeSpan(span));
    if (!drag) return;
    drag.to = event.offsetX;
    timeCharts.forEach((each) => each.draw());
  };
  canvas.onpointerup = (event) => {
    const ends = [drag?.from ?? event.offsetX, event.offsetX].sort((a, b) => a - b), span = spanUnder(event);
    drag = null;
    if (ends[1] - ends[0] > 3) zoom(...ends.map(timeAt));
    else if (span) reveal(statements.get(span[4]), 2);
  };
  canvas.onpointerleave = (event) => showTip(event, null);
  canvas.onwheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    const at = timeAt(event.offsetX), factor = Math.exp(event.deltaY / 300), [min, max] = view;
    zoom(at - (at - min) * factor, at + (max - at) * factor);
  };
}
byId("whole").onclick = () => zoom(...wholeView);
byId("grain").hidden = !run.timeline.grain;
byId("grain").textContent = `Instructions within ${timeText(run.timeline.grain)} are summed. ` +
  "To see each one, run again with --trace-window FROM:TO, in microseconds.";
