// A tree of source lines, their ops and their instructions. Only open rows exist as elements.
const ROWS_AT_ONCE = 25;
const lineOf = ({ op }) => `${op.source ?? "(no source line)"}${op.backward ? ", backward" : ""}`;
const LEVELS = [
  { key: lineOf, name: lineOf },
  { key: (s) => s.op, name: (s) => s.op.name },
  { key: (s) => s.id, name: (s) => `${s.name} ${s.opcode}` },
];
const blankIfZero = (format) => (value) => (value ? format(value) : "");
const COLUMNS = [
  { title: "Source line, op, instruction", key: "name" },
  { title: "Critical path", key: "time", format: (ns) => timeText(ns) },
  { title: "Share", key: "time", format: shareText },
  { title: "Bound", key: "bound" },
  { title: "Engine", key: "engine" },
  { title: "Busy", key: "busy", format: (ns) => timeText(ns) },
  { title: "Executed", key: "count", format: (count) => count.toLocaleString("en") },
  { title: "HBM", key: "bytes", format: blankIfZero(bytesText) },
  { title: "FLOPs", key: "flops", format: blankIfZero(countText) },
];
const collator = new Intl.Collator("en", { numeric: true });
let order = { column: COLUMNS[1], sign: -1 }, root, selected;

function childrenOf(node) {
  const depth = node.depth + 1;
  return node.children ??= groupBy(node.members, LEVELS[depth].key).map((members) =>
    ({ ...costOf(members), depth, name: LEVELS[depth].name(members[0]), shown: ROWS_AT_ONCE }));
}

function sortedChildren(node) {
  const { column: { key, format }, sign } = order;
  return childrenOf(node).sort((a, b) =>
    sign * (format ? a[key] - b[key] : collator.compare(a[key], b[key])) || b.busy - a.busy);
}

function noteOf(node) {
  if (node.depth) return node.depth === 2 ? node.members[0].operands : "";
  const names = [...new Set(node.members.map((statement) => statement.op.name))];
  return names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
}

function select(node) {
  selected = node;
  mark(node?.members);
  showRows();
}

function addRow(body, node) {
  const row = element(body, "tr", "", `depth${node.depth}${node === selected ? " selected" : ""}`);
  const [name, , share, bound] = COLUMNS.map(({ key, format = String }) => element(row, "td", format(node[key])));
  element(name, "small", noteOf(node));
  share.className = "share";
  share.style.setProperty("--share", shareText(node.time));
  bound.className = node.bound;
  if (node.depth < 2) row.ariaExpanded = Boolean(node.isOpen);
  row.onclick = () => {
    node.isOpen = node.depth < 2 ? !node.isOpen : node !== selected;
    select(node.isOpen ? node : null);
  };
}

function addRows(body, parent) {
  const children = sortedChildren(parent);
  children.forEach((node, i) => {
    if (i >= parent.shown && !node.isOpen) return;
    addRow(body, node);
    if (node.isOpen && node.depth < 2) addRows(body, node);
  });
  if (children.length <= parent.shown) return;
  const row = element(body, "tr", "", `more depth${parent.depth + 1}`);
  element(row, "td", `Show more of ${children.length}`).colSpan = COLUMNS.length;
  row.onclick = () => {
    parent.shown *= 4;
    showRows();
  };
}

function showRows() {
  const { tHead, tBodies: [body] } = byId("table");
  tHead.replaceChildren();
  const headings = element(tHead, "tr");
  for (const column of COLUMNS) {
    const heading = element(headings, "th", column.title), isSorted = column === order.column;
    if (isSorted) heading.ariaSort = order.sign < 0 ? "descending" : "ascending";
    heading.onclick = () => {
      order = { column, sign: isSorted ? -order.sign : column.format ? -1 : 1 };
      showRows();
    };
  }
  body.replaceChildren();
  addRows(body, root);
}

function holdsInOrder(text, pieces) {
  let from = 0;
  return pieces.every((piece) => {
    const at = text.indexOf(piece, from);
    from = at + piece.length;
    return at >= 0;
  });
}

function applyFilter() {
  const pieces = byId("filter").value.toLowerCase().split("*");
  const matches = ({ op, opcode }) => holdsInOrder(`${op.source} ${op.module} ${op.name} ${opcode}`.toLowerCase(), pieces);
  root = { depth: -1, members: [...statements.values()].filter(matches), shown: ROWS_AT_ONCE };
  select(null);
}

// Opens the rows that lead to a statement, down to `depth`.
function reveal(statement, depth) {
  byId("filter").value = "";
  applyFilter();
  let node = root;
  while (node.depth < depth) {
    node = childrenOf(node).find((child) => child.members.includes(statement));
    node.isOpen = true;
  }
  select(node);
  document.querySelector("tr.selected").scrollIntoView({ block: "center", behavior: "smooth" });
}

byId("filter").oninput = applyFilter;
applyFilter();
