const MAX_CHARTED = 40;
const FULL_TINT = Math.log(2);
const LEVELS = [["-l1", "L1"], ["-l2", "L2"], ["-l3", "L3"], ["", "memory"]];

function showRoofline({ title, figures }) {
  caption("roofline", "Roofline", `The most that code can reach on ${title}, by its work for each byte. Solid lines are for main memory.`);
  const find = (probe, wide) => figures.filter((f) => f.probe === probe && f.threads > 1 === wide).sort((a, b) => b.threads - a.threads)[0];
  const roofs = [];
  const add = (name, peak, bandwidth, line) => {
    if (!peak || !bandwidth) return;
    const x = [1 / 32, Math.max(1 / 32, Math.min(64, peak.value / bandwidth.value)), 64];
    const y = x.map((intensity) => Math.min(peak.value, intensity * bandwidth.value));
    const hovertemplate = `${name}: ${figure(bandwidth.value)} GB/s, up to ${figure(peak.value)} GFLOP/s`;
    roofs.push({ x, y, name, mode: "lines", line, hovertemplate });
  };
  const all = find("flops", true);
  add(`${all?.threads} threads`, all, find("triad", true), { color: colour("orange"), width: 2.5 });
  LEVELS.toReversed().forEach(([suffix, level], place) => {
    const line = { color: colour("blue"), width: place ? 1.2 : 2.5, dash: ["solid", "longdash", "dash", "dot"][place] };
    add(place ? level : "1 thread", find("flops", false), find(`triad${suffix}`, false), line);
  });
  if (!roofs.length) return empty("roofline", "This needs the flops and triad probes.");
  const tickvals = [1 / 16, 1 / 4, 1, 4, 16, 64];
  plot("roofline", roofs, {
    showlegend: true,
    xaxis: axis("Arithmetic intensity (FLOP/byte)", { type: "log", tickvals, ticktext: ["1/16", "1/4", 1, 4, 16, 64] }),
    yaxis: axis("Speed (GFLOP/s)", { type: "log", dtick: 1 }),
  });
}

function showCaches({ title, figures, caches }) {
  caption("caches", "Cache curve", `One thread on ${title}, as its data outgrows each cache.`);
  const curve = (probe, name, unit, yaxis, hue, symbol) => {
    const points = LEVELS.map(([suffix]) => figures.find((f) => f.probe === probe + suffix && f.threads === 1)).filter(Boolean);
    const text = points.map((point) => `${bytes(point.bytes)}: ${figure(point.value)} ${unit}`);
    const look = { mode: "lines+markers", line: { color: colour(hue) }, marker: { size: 8, symbol }, hoverinfo: "text" };
    return { x: points.map((point) => point.bytes), y: points.map((point) => point.value), name, yaxis, text, ...look };
  };
  const curves = [curve("triad", "Bandwidth (triad)", "GB/s", "y", "blue", "circle"), curve("latency", "Latency", "ns", "y2", "orange", "diamond")];
  if (curves.every((one) => one.x.length < 2)) return empty("caches", "This needs `nodescope probe --probes cache,memory`.");
  const tickvals = [14, 17, 20, 23, 26, 29, 32].map((power) => 2 ** power);
  const edge = { color: colour("quiet"), width: 1, dash: "dot" };
  plot("caches", curves, {
    showlegend: true,
    xaxis: axis("Working set", { type: "log", tickvals, ticktext: tickvals.map(bytes), showgrid: false }),
    yaxis: axis("Bandwidth (GB/s)", { rangemode: "tozero" }),
    yaxis2: axis("Latency (ns)", { type: "log", dtick: 1, overlaying: "y", side: "right", showgrid: false }),
    shapes: caches.map(([, size]) => ({ type: "line", x0: size, x1: size, yref: "paper", y0: 0, y1: 1, line: edge })),
    annotations: caches.map(([name, size]) => ({ x: Math.log10(size), yref: "paper", y: 1, xanchor: "right", text: plain(name), showarrow: false })),
  });
}

function showClass(classes, chosen) {
  document.querySelectorAll(".class").forEach((card, place) => card.setAttribute("aria-pressed", place === chosen));
  showRoofline(classes[chosen]);
  showCaches(classes[chosen]);
}

class HeatMap {
  constructor({ columns, rows }, changed) {
    Object.assign(this, { columns, rows, changed, sorted: -1, descending: false, figure: 0, twins: 0, shown: 16 });
    this.search = el("input", { type: "search", placeholder: "Find nodes or classes", "aria-label": "Find nodes or classes", oninput: () => this.set({}) });
    this.buttons = el("span", { class: "controls" });
    this.body = el("div");
    this.twoFigures = rows.some((row) => row.cells.some((cell) => cell && cell[0] !== cell[1]));
    this.classes = Map.groupBy(rows, (row) => row.class);
    if (!columns.length) return void empty("heat", "No measurements yet. `nodescope probe` takes them.");
    byId("heat").append(el("h3", {}, "Nodes by probe"), el("div", { class: "controls" }, this.search, this.buttons), this.body);
    this.draw();
  }

  set(changes) {
    Object.assign(this, changes);
    this.draw();
    this.changed();
  }

  get visible() {
    const words = this.search.value.toLowerCase().split(/\s+/);
    const rows = this.rows.filter((row) => words.every((word) => `${row.node} ${row.class} ${row.verdict}`.toLowerCase().includes(word)));
    const sign = this.descending ? -1 : 1;
    if (this.sorted < 0) return rows.sort((a, b) => sign * collator.compare(a.node, b.node));
    const value = (row) => row.cells[this.sorted]?.[this.figure];
    return rows.sort((a, b) => (value(a) === undefined) - (value(b) === undefined) || sign * (value(a) - value(b)));
  }

  medians(rows) {
    return this.columns.map((_, place) => median(rows.filter((row) => row.cells[place]).map((row) => row.cells[place][this.figure])));
  }

  cell(figures, column, usual) {
    if (!figures) return el("td", { class: "quiet", title: "Not measured" }, "–");
    const value = figures[this.figure], ratio = value > 0 && usual > 0;
    const gain = (ratio ? Math.log(value / usual) : (value - usual) / (Math.abs(usual) || Math.abs(value)) || 0) * (column.higher ? 1 : -1);
    const title = ratio && Math.abs(gain) > 0.005
      ? `${percent(Math.abs(Math.expm1(gain)))} ${gain < 0 ? "slower" : "faster"} than the median` : `The median is ${figure(usual)}`;
    return el("td", { title, style: tint(gain < 0 ? "orange" : "blue", Math.abs(gain) / FULL_TINT) }, figure(figures[this.figure]));
  }

  header(place, name, ...details) {
    const sort = place === this.sorted ? (this.descending ? "descending" : "ascending") : null;
    const descending = place === this.sorted ? !this.descending : place >= 0 && !this.columns[place].higher;
    const button = el("button", { type: "button", onclick: () => this.set({ sorted: place, descending }) },
      el("b", {}, name.split(/(?<=[_.:])/).flatMap((part) => [part, el("wbr")])), details.filter(Boolean).map((text) => el("small", {}, text)));
    return el("th", { scope: "col", "aria-sort": sort }, button);
  }

  draw() {
    const visible = this.visible, usual = new Map();
    const row = ({ node, class: kind, verdict, cells }) => {
      const group = this.twins ? kind : null;
      if (!usual.has(group)) usual.set(group, this.medians(this.twins ? this.classes.get(kind) : this.rows));
      const name = el("th", { scope: "row", class: `state ${verdict}`, title: `${node}: ${verdict}. ${kind}` }, node);
      return el("tr", {}, name, cells.map((figures, place) => this.cell(figures, this.columns[place], usual.get(group)[place])));
    };
    this.buttons.replaceChildren(
      ...(this.twoFigures ? choices(["Capacity", "Delivered"], this.figure, (figure) => this.set({ figure })) : []),
      ...(this.classes.size > 1 ? [el("span", { class: "gap" }), ...choices(["Against all", "Against twins"], this.twins, (twins) => this.set({ twins }))] : []));
    const headers = this.columns.map((c, place) => this.header(place, c.name, c.width, c.unit || `${c.higher ? "higher" : "lower"} is better`));
    const key = (hue, text) => el("span", { class: "key", style: tint(hue, 1) }, text);
    this.body.replaceChildren(el("div", {},
      el("div", { class: "scroll" }, el("table", {},
        el("thead", {}, el("tr", {}, this.header(-1, "Node"), headers)), el("tbody", {}, visible.slice(0, this.shown).map(row)))),
      visible.length ? null : el("p", { class: "empty" }, "No node matches."),
      more(Math.min(this.shown, visible.length), visible.length, () => this.set({ shown: 4 * this.shown })),
      el("p", { class: "note" }, "Colour runs from ", key("orange", "half the median speed"), " to ", key("blue", "twice the median"), ". Click a column to sort, slowest first.")));
  }
}

function showDelivered(heat) {
  const place = Math.max(0, heat.sorted), column = heat.columns[place];
  const rows = heat.visible.filter((row) => row.cells[place]), shown = rows.slice(0, MAX_CHARTED);
  const some = rows.length > shown.length ? ` These are the table's first ${shown.length} nodes.` : "";
  caption("delivered", "Capacity beside delivered", `What the hardware can do, and what a job got beside other users and quotas. Sort the table to choose the probe.${some}`);
  if (!shown.length) return empty("delivered", "Nothing to show.");
  const bars = (which, name, marker) => ({
    type: "bar", name, marker, x: shown.map((row) => plain(row.node)), y: shown.map((row) => row.cells[place][which]),
    hovertemplate: `%{x}: ${name} %{y:.3~r} ${plain(column.unit)}`,
  });
  const outline = { color: "rgba(0,0,0,0)", line: { color: colour("quiet"), width: 1.5 } };
  const margin = Math.max(0, 8 - shown.length) / 2;
  plot("delivered", [bars(0, "Capacity", outline), bars(1, "Delivered", { color: colour("blue") })], {
    height: 260, bargap: 0.3, bargroupgap: 0.08, showlegend: true,
    xaxis: axis("", { type: "category", showgrid: false, range: [-0.5 - margin, shown.length - 0.5 + margin] }),
    yaxis: axis(plain(`${column.name}${column.width && ", "}${column.width} (${column.unit || "as imported"})`)),
  });
}

function showLinks(id, links, title, unit, higher, heat) {
  const wanted = new Set(heat.visible.map((row) => row.node)), names = new Set();
  const slowestFirst = links.filter(([from]) => wanted.has(from)).sort((a, b) => (a[2] - b[2]) * (higher ? 1 : -1));
  let all = true;
  for (const [from, to] of slowestFirst) {
    if (names.size < MAX_CHARTED) names.add(from).add(to);
    else all &&= names.has(from) && names.has(to);
  }
  caption(id, title, `Over TCP. Orange is slow, and blank pairs were not measured.${all ? "" : " These are the ends of the slowest links."}`);
  if (!names.size) return empty(id, "This needs the network probes, on two nodes or more.");
  const order = [...names].sort(collator.compare), usual = median(links.map((link) => link[2]));
  const z = order.map(() => order.map(() => null)), text = order.map(() => order.map(() => ""));
  for (const [from, to, value] of links.filter(([from, to]) => names.has(from) && names.has(to))) {
    const [y, x] = [order.indexOf(from), order.indexOf(to)];
    [z[y][x], text[y][x]] = [Math.max(-2, Math.min(2, Math.log2(value / usual))), figure(value)];
  }
  const [low, high] = (higher ? ["#ef8a47", "#4fa6dc"] : ["#4fa6dc", "#ef8a47"]), tickvals = [-2, -1, 0, 1, 2];
  const sides = { type: "category", showgrid: false, showline: false, tickfont: { size: order.length > 20 ? 9 : 12 } };
  plot(id, [{
    type: "heatmap", x: order.map(plain), y: order.map(plain), z, text, zmin: -2, zmax: 2, xgap: 2, ygap: 2, hoverongaps: false,
    texttemplate: order.length <= 8 ? "%{text}" : "", hovertemplate: `%{y} to %{x}: %{text} ${unit}`,
    colorscale: [[0, low], [0.5, colour("line")], [1, high]],
    colorbar: { title: { text: unit }, thickness: 10, outlinewidth: 0, tickvals, ticktext: tickvals.map((power) => figure(usual * 2 ** power)) },
  }], { height: order.length > 12 ? 480 : 320, xaxis: axis("To", sides), yaxis: axis("From", { ...sides, autorange: "reversed" }) });
}
