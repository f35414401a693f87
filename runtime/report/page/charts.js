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

function drawRoofline() {
  const { matmul, elementwise, bytes } = run.peaks;
  const intensities = [0.5, 4 * matmul / bytes, ...fusedOps.filter((f) => f.bytes).map((f) => f.work / f.bytes)];
  const left = 10 ** Math.floor(Math.log10(largest(intensities, (x) => -x)));
  const right = 10 ** Math.ceil(Math.log10(largest(intensities, (x) => x)));
  const longest = fusedOps.reduce((most, fused) => Math.max(most, fused.time), 0);
  const pointOf = (fused) => ({ x: Math.min(fused.work / fused.bytes, right), y: fused.work / fused.time * 1e9, fused });
  const points = Object.entries(BOUND_COLORS).map(([bound, color]) => ({
    label: bound, data: fusedOps.filter((fused) => fused.bound === bound).map(pointOf), clip: false,
    backgroundColor: `${color}88`, borderColor: color,
    radius: ({ raw }) => (raw ? 3 + 8 * Math.sqrt(raw.fused.time / longest) : 4), hoverRadius: 12,
    pointStyle: ({ raw }) => (raw && !raw.fused.flops ? "rectRot" : "circle"),
  }));
  const roof = (label, peak, borderDash) => ({
    label, borderDash, showLine: true, radius: 0, hitRadius: 0, borderWidth: 1.5, borderColor: "#5b6878", pointStyle: "line",
    data: [left, Math.max(left, peak / bytes), right].map((x) => ({ x, y: Math.min(peak, x * bytes) * 1e9 })),
  });
  const axis = (text, format, range) => ({
    type: "logarithmic", ...range, title: { display: true, text },
    afterBuildTicks: (scale) => { scale.ticks = scale.ticks.filter(({ value }) => /^1e/.test(value.toExponential())); },
    ticks: { callback: format, maxRotation: 0 },
  });
  const generateLabels = (chart) => Chart.defaults.plugins.legend.labels.generateLabels(chart).map((label) => {
    const { showLine, borderDash } = chart.data.datasets[label.datasetIndex];
    return { ...label, pointStyle: showLine ? "line" : "circle", lineDash: borderDash };
  });
  new Chart(byId("roofline"), {
    type: "scatter",
    data: { datasets: [...points, roof("16-bit matmul peak", matmul, []), roof("Vector + Scalar", elementwise, [4, 4])] },
    options: {
      layout: { padding: { right: 10 } },
      scales: {
        x: axis("operations per HBM byte (right edge: no traffic)", countText, { min: left, max: right }),
        y: axis("operations per second", countText, { suggestedMax: matmul * 2e9 }),
      },
      onClick: (_, [hit], chart) => {
        const fused = hit && chart.data.datasets[hit.datasetIndex].data[hit.index].fused;
        if (fused) reveal(largest(fused.members, (s) => s.busy), 1);
      },
      plugins: {
        legend: { display: true, labels: { usePointStyle: true, boxHeight: 7, generateLabels } },
        tooltip: { displayColors: false, filter: ({ raw }, i) => raw.fused && !i, callbacks: { label: ({ raw }) => describeFused(raw.fused) } },
      },
    },
  });
}

function drawStalls() {
  const bars = [
    ...run.activities.map(({ key, title }, i) => ({ title, ns: run.critical_path_ns[key], color: ACTIVITY_COLORS[i] })),
    { title: "launch", ns: run.launch_ns, color: "#b8c1cc" },
  ];
  const writeValues = (chart) => chart.getDatasetMeta(0).data.forEach(({ x, y }, i) => {
    Object.assign(chart.ctx, { fillStyle: "#1d2733", textAlign: "left", textBaseline: "middle" });
    chart.ctx.fillText(`${timeText(bars[i].ns)}  ${shareText(bars[i].ns)}`, x + 6, y);
  });
  new Chart(byId("stalls"), {
    type: "bar", plugins: [{ afterDatasetsDraw: writeValues }],
    data: {
      labels: bars.map((bar) => bar.title),
      datasets: [{ data: bars.map((bar) => bar.ns), backgroundColor: bars.map((bar) => bar.color), borderRadius: 3 }],
    },
    options: {
      indexAxis: "y", events: [], layout: { padding: { right: 110 } },
      scales: { x: { display: false }, y: { grid: { display: false } } },
    },
  });
}

drawRoofline();
drawStalls();
