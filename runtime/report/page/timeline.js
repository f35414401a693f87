// The three charts over time, which share an axis and zoom together.
const SCOPE_COLORS = ["#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#76b7b2", "#b07aa1", "#edc948", "#9c755f"];
const tracks = run.timeline.tracks.filter((track) => track.name !== "Sync" || sum(track.spans.map((span) => span[2])) > run.time_ns / 1000);
const wholeView = [run.timeline.from, Math.max(run.timeline.to, run.timeline.from + 1)];
let marked = null; // the statements that the table has selected
let drag = null;

function timeAxis(showsTicks) {
  const callback = (ns) => timeText(ns, 9);
  return {
    type: "linear", min: wholeView[0], max: wholeView[1], offset: false,
    ticks: { display: showsTicks, callback, maxRotation: 0, maxTicksLimit: 10, includeBounds: false, align: "inner" },
    grid: { drawTicks: showsTicks },
  };
}

function timeChart(id, showsTicks, yAxis, datasets, plugins = []) {
  const afterFit = (axis) => { axis.width = 100; };
  return new Chart(byId(id), {
    type: "line", data: { datasets }, plugins: [...plugins, { afterDraw: drawDrag }],
    options: {
      events: [], parsing: false, layout: { autoPadding: false },
      elements: { point: { radius: 0 }, line: { stepped: true, borderWidth: 0 } },
      scales: { x: timeAxis(showsTicks), y: { ...yAxis, afterFit } },
    },
  });
}

function drawDrag({ ctx, chartArea }) {
  if (!drag) return;
  ctx.fillStyle = "#3b76e033";
  ctx.fillRect(drag.from, chartArea.top, drag.to - drag.from, chartArea.height);
}

// Spans narrower than a pixel share it: its height shows how busy the track was.
function drawTrack({ ctx, chartArea: { left, width }, scales: { x } }, spans, bottom, height) {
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
  const { top, height } = chart.chartArea, row = height / tracks.length;
  tracks.forEach((track, i) => drawTrack(chart, track.spans, top + (i + 0.88) * row, 0.76 * row));
}

function stepsOf({ step, levels }, scale) {
  return [...levels, levels.at(-1)].map((level, bin) => ({ x: bin * step, y: level * scale }));
}

byId("timeline").parentNode.style.height = `${sum(tracks.map(() => tracks.length > 10 ? 18 : 26)) + 34}px`;
const timeCharts = [
  timeChart("timeline", true,
    { type: "category", labels: tracks.map((track) => track.name), offset: true, ticks: { autoSkip: false }, grid: { offset: true } },
    [], [{ afterDatasetsDraw: drawTracks }]),
  timeChart("path", false, { stacked: true, min: 0, max: 1, ticks: { display: false }, grid: { display: false } },
    run.activities.map(({ permille }, i) =>
      ({ data: stepsOf(permille, 1e-3), fill: i ? "-1" : "origin", backgroundColor: ACTIVITY_COLORS[i] }))),
  timeChart("sbuf", true,
    { min: 0, max: run.sbuf_bytes, ticks: { stepSize: run.sbuf_bytes / 2, callback: bytesText } },
    [{ data: stepsOf(run.sbuf_kib, 1024), fill: true, backgroundColor: "#c5d3ea", borderColor: "#4e79a7", borderWidth: 1 }]),
  timeChart("hbm", true,
    { min: 0, max: run.hbm_peak_bytes || 1, ticks: { stepSize: (run.hbm_peak_bytes || 1) / 2, callback: bytesText } },
    [{ data: stepsOf(run.hbm_in_use, 1), fill: true, backgroundColor: "#b9e3dd", borderColor: "#1aa392", borderWidth: 1 }]),
];

function zoom(from, to) {
  const [min, max] = [Math.max(from, wholeView[0]), Math.min(to, wholeView[1])];
  for (const chart of timeCharts) {
    if (max - min >= 1) Object.assign(chart.options.scales.x, { min, max });
    chart.update();
  }
}

function mark(members) {
  marked = members && new Set(members.map((statement) => statement.id));
  timeCharts[0].draw();
}

function spanAt({ offsetX, offsetY }) {
  const { chartArea: { top, height }, scales: { x } } = timeCharts[0];
  const spans = tracks[Math.floor((offsetY - top) / height * tracks.length)]?.spans ?? [];
  const ns = x.getValueForPixel(offsetX), pixel = (x.max - x.min) / x.width;
  const within = (slack) => spans.find(([start, length]) => start - slack <= ns && ns <= start + length + slack);
  return within(0) ?? within(2 * pixel);
}

function showTip(event, span) {
  const tip = byId("tip");
  tip.hidden = !span;
  if (!span) return;
  const [start, length, busy, count, id] = span, { name, op, opcode, operands } = statements.get(id);
  tip.textContent = [
    `${op.name}   ${op.source ?? ""}`,
    count > 1 ? `${count} instructions, busy ${timeText(busy)}, chiefly ${opcode}` : `${name} ${opcode} ${operands}`,
    `${timeText(length)} from ${timeText(start, 7)}`,
  ].join("\n");
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - 440))}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

for (const chart of timeCharts) {
  const canvas = chart.canvas, timeAt = (pixel) => chart.scales.x.getValueForPixel(pixel);
  const spanUnder = (event) => (chart === timeCharts[0] ? spanAt(event) : null);
  canvas.onpointerdown = (event) => {
    drag = { from: event.offsetX, to: event.offsetX };
    if (event.isTrusted) canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    showTip(event, !drag && spanUnder(event));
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
    const at = timeAt(event.offsetX), factor = Math.exp(event.deltaY / 300), { min, max } = chart.scales.x;
    zoom(at - (at - min) * factor, at + (max - at) * factor);
  };
}
byId("whole").onclick = () => zoom(...wholeView);
byId("grain").hidden = !run.timeline.grain;
byId("grain").textContent = `Instructions within ${timeText(run.timeline.grain)} are summed. ` +
  "To see each one, run again with --trace-window FROM:TO, in microseconds.";
