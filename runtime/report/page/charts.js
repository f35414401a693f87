// The roofline, and the critical path by cause.

// A fused op may overlap its neighbours, so it takes at least what its busiest engine does.
const fusedOps = groupBy([...statements.values()], (s) => s.scope).map(costOf)
  .map((cost) => ({ ...cost, work: cost.flops || cost.elements, time: Math.max(cost.time, cost.busy) }))
  .filter((fused) => fused.work && fused.time && fused.bound !== "network");

function describeFused(fused) {
  const ops = groupBy(fused.members, (s) => s.op).map(costOf).sort((a, b) => b.busy - a.busy)
    .map((cost) => cost.members[0].op);
  return [
    ...ops.slice(0, 4).map((op) => `${op.name.slice(-60)}   ${(op.source ?? "").slice(-40)}`),
    ...(ops.length > 4 ? [`and ${ops.length - 4} more ops`] : []),
    `${timeText(fused.time)}, bound: ${fused.bound}`,
    `${countText(fused.work)} ${fused.flops ? "FLOPs" : "elements"}, ${bytesText(fused.bytes)} of HBM traffic`,
  ];
}

const hiddenBounds = new Set();
const ROOFS = [["16-bit matmul peak", run.peaks.matmul, []], ["Vector + Scalar", run.peaks.elementwise, [4, 4]]];
const longestTime = fusedOps.reduce((most, fused) => Math.max(most, fused.time), 0);
const rateOf = (fused) => fused.work / fused.time * 1e9;

function rooflineAxes() {
  const { matmul, bytes } = run.peaks;
  const intensities = [0.5, 4 * matmul / bytes, ...fusedOps.filter((f) => f.bytes).map((f) => f.work / f.bytes)];
  const x = logAxis(intensities, "operations per HBM byte (right edge: no traffic)");
  const corners = ROOFS.map(([, peak]) => Math.min(peak, x.min * bytes) * 1e9);
  return { x, y: logAxis([...corners, matmul * 2e9, ...fusedOps.map(rateOf)], "operations per second") };
}

function pointsOf(plot) {
  return fusedOps.filter((fused) => !hiddenBounds.has(fused.bound)).map((fused) => ({
    fused, radius: 3 + 8 * Math.sqrt(fused.time / longestTime),
    x: plot.xPixel(Math.min(fused.work / fused.bytes, plot.x.max)), y: plot.yPixel(rateOf(fused)),
  }));
}

function drawRoofline(plot) {
  const { ctx, x: { min, max } } = plot, { bytes } = run.peaks;
  for (const [, peak, dashes] of ROOFS) {
    plot.trace([min, Math.max(min, peak / bytes), max].map((x) => [x, Math.min(peak, x * bytes) * 1e9]));
    ctx.setLineDash(dashes);
    Object.assign(ctx, { strokeStyle: INK, lineWidth: 1.5 }).stroke();
  }
  ctx.setLineDash([]);
  for (const { fused, x, y, radius } of pointsOf(plot)) {
    const color = BOUND_COLORS[fused.bound];
    ctx.beginPath();
    if (fused.flops) ctx.arc(x, y, radius, 0, 2 * Math.PI);
    else for (const [dx, dy] of [[1, 0], [0, 1], [-1, 0], [0, -1]]) ctx.lineTo(x + dx * radius, y + dy * radius);
    ctx.closePath();
    Object.assign(ctx, { fillStyle: `${color}88`, strokeStyle: color, lineWidth: 1 }).fill();
    ctx.stroke();
  }
}

const roofline = new Plot("roofline", { left: 70, right: 12, top: 12, bottom: 44 }, rooflineAxes, drawRoofline);

function fusedAt({ offsetX, offsetY }) {
  const distance = ({ x, y }) => Math.hypot(x - offsetX, y - offsetY);
  const near = pointsOf(roofline).filter((point) => distance(point) <= point.radius + 2);
  return near.length ? largest(near, (point) => -distance(point)).fused : null;
}

roofline.canvas.onpointermove = (event) => {
  const fused = fusedAt(event);
  showTip(event, fused && describeFused(fused));
};
roofline.canvas.onpointerleave = (event) => showTip(event, null);
roofline.canvas.onclick = (event) => {
  const fused = fusedAt(event);
  if (fused) reveal(largest(fused.members, (s) => s.busy), 1);
};

function showLegend() {
  for (const [bound, color] of Object.entries(BOUND_COLORS)) {
    const label = element(byId("legend"), "label");
    const box = Object.assign(element(label, "input"), { type: "checkbox", checked: true });
    box.style.accentColor = color;
    box.onchange = () => {
      hiddenBounds[box.checked ? "delete" : "add"](bound);
      roofline.draw();
    };
    label.append(bound);
  }
  for (const [name, , dashes] of ROOFS) byId("legend").append(" ", element(byId("legend"), "span", `${dashes.length ? "- -" : "—"} ${name}`));
}

function showStalls() {
  const bars = [
    ...run.activities.map(({ key, title }, i) => ({ title, ns: run.critical_path_ns[key], color: ACTIVITY_COLORS[i] })),
    { title: "launch", ns: run.launch_ns, color: "#b8c1cc" },
  ];
  const axes = () => ({
    x: { min: 0, max: largest(bars, (bar) => bar.ns).ns || 1, ticks: [] },
    y: { ...rowAxis(bars.map((bar) => bar.title)), lines: [] },
  });
  new Plot("stalls", { left: 190, right: 110, top: 0, bottom: 0 }, axes, (plot) => bars.forEach(({ ns, color }, i) => {
    plot.ctx.fillStyle = color;
    plot.ctx.fillRect(plot.left, plot.yPixel(i + 0.15), plot.xPixel(ns) - plot.left, 0.7 * plot.height / bars.length);
    plot.write(`${timeText(ns)}  ${shareText(ns)}`, plot.xPixel(ns) + 6, plot.yPixel(i + 0.5), "left", "#1d2733");
  }));
}

showLegend();
showStalls();
