// The findings, and the short tables: the baseline, the costliest modules and the largest tensors.
const GROUPS_SHOWN = 8;

// A cell is its text, or that with a class. Returns the rows.
function addTable(section, headings, rows) {
  const table = element(section, "table"), head = element(element(table, "thead"), "tr");
  headings.forEach((heading) => element(head, "th", heading));
  const body = element(table, "tbody");
  return rows.map((cells) => {
    const row = element(body, "tr");
    cells.forEach((cell) => element(row, "td", ...[cell].flat()));
    return row;
  });
}

function showFindings() {
  byId("findings").hidden = !run.findings?.length;
  for (const { gain, source, advice } of run.findings ?? []) {
    const item = element(byId("findings").querySelector("ol"), "li");
    element(item, "b", gain);
    element(item, "small", source ?? "");
    element(item, "div", `${advice}.`);
  }
}

function showBaseline() {
  byId("baseline").hidden = !run.baseline;
  addTable(byId("baseline"), ["", "Before", "Now", "Change"], (run.baseline ?? []).map(({ label, unit, before, after }) => {
    const format = unit === "ns" ? timeText : bytesText, change = after / before - 1;
    const text = before ? `${change < 0 ? "" : "+"}${(100 * change).toFixed(1)}%` : "new";
    return [label, format(before), format(after), [text, change < -0.005 ? "better" : change > 0.005 ? "worse" : ""]];
  }));
}

function showGroups() {
  const hasModules = run.modules.length > 1, groups = (hasModules ? run.modules : run.lines).slice(0, GROUPS_SHOWN);
  byId("groups").querySelector("h2").textContent = hasModules ? "Costliest modules" : "Costliest ops";
  const rows = addTable(byId("groups"), ["", "Critical path", "Share", "Bound"], groups.map(({ name, backward, time_ns, bound }) =>
    [`${name}${backward ? ", backward" : ""}`, timeText(time_ns), [shareText(time_ns), "share"], [bound, bound]]));
  rows.forEach((row, i) => {
    row.cells[2].style.setProperty("--share", row.cells[2].textContent);
    element(row.cells[0], "small", groups[i].source ?? "");
    row.onclick = () => {
      byId("filter").value = hasModules && groups[i].name !== "(no module)" ? groups[i].name : `${groups[i].source ?? ""} `;
      applyFilter();
      byId("table").scrollIntoView({ block: "center", behavior: "smooth" });
    };
  });
}

function showTensors() {
  byId("tensors").querySelector("p").textContent = Object.entries(run.hbm_peak_by_role)
    .filter(([, bytes]) => bytes).map(([role, bytes]) => `${bytesText(bytes)} ${role}`).join(", ");
  const rows = addTable(byId("tensors"), ["", "Type", "Among", "Size"],
    run.largest_tensors.map(({ name, type, role, bytes }) => [name ?? "", type, role, bytesText(bytes)]));
  rows.forEach((row, i) => element(row.cells[0], "small", run.largest_tensors[i].source ?? ""));
}

showFindings();
showBaseline();
showGroups();
showTensors();
