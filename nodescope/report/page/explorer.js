const FULL_SEVERITY = 0.2;
const MAX_LISTED = 150;
const GAP = 255;

class Explorer {
  constructor({ scales, series, steps }, samples) {
    Object.assign(this, { scales, series, steps, samples: new DataView(samples), metric: null, scale: null });
    this.metrics = Map.groupBy(series, (one) => one.metric);
    byId("node-search").addEventListener("input", () => this.drawPanes());
  }

  open(place) {
    const chosen = this.series[place] ?? this.series[0];
    byId("node-search").value = "";
    this.set({ chosen, metric: chosen.metric, scale: null });
    for (const pane of document.querySelectorAll(".pane")) {
      const row = pane.querySelector('[aria-pressed="true"]');
      pane.scrollTop = row ? row.offsetTop - pane.offsetTop - pane.clientHeight / 2 : 0;
    }
  }

  severity(one, scale = this.scale) {
    return scale === null ? Object.values(one.severities).reduce((a, b) => a + b, 0) : (one.severities[scale] ?? 0);
  }

  mean(many, scale) {
    return many.reduce((sum, one) => sum + this.severity(one, scale), 0) / many.length;
  }

  get candidates() {
    return this.metrics.get(this.metric).toSorted((a, b) => this.severity(b) - this.severity(a));
  }

  set(changes) {
    Object.assign(this, changes);
    if (!changes.chosen) this.chosen = this.candidates[0];
    this.drawPanes();
    this.drawSeries();
  }

  drawPanes() {
    const judged = this.series.some((one) => Object.keys(one.severities).length);
    const row = (name, severity, pressed, changes) =>
      el("button", { type: "button", title: name, "aria-pressed": pressed, onclick: () => this.set(changes) },
        el("span", { class: "key", style: tint("orange", Math.sqrt(severity / FULL_SEVERITY)) }, judged ? percent(severity) : "–"),
        el("span", { class: "name" }, name));
    const metrics = [...this.metrics].map(([name, many]) => [name, this.mean(many, null)]).sort((a, b) => b[1] - a[1]);
    byId("metrics").replaceChildren(...metrics.map(([metric, lost]) => row(metric, lost, metric === this.metric, { metric, scale: null })));

    const many = this.metrics.get(this.metric);
    const scales = [null, ...this.scales.keys()].filter((scale) => scale === null || many.some((one) => scale in one.severities));
    byId("scales").replaceChildren(...scales.map((scale) => row(this.scales[scale] ?? "all scales", this.mean(many, scale), scale === this.scale, { scale })));

    const wanted = byId("node-search").value.toLowerCase(), title = (one) => `${one.node} ${one.detail}`.trim();
    const found = this.candidates.filter((one) => title(one).toLowerCase().includes(wanted));
    const listed = found.filter((one, place) => place < MAX_LISTED || one === this.chosen);
    byId("nodes").replaceChildren(...listed.map((one) => row(title(one), this.severity(one), one === this.chosen, { chosen: one })));
    if (found.length > listed.length) byId("nodes").append(el("p", { class: "note" }, `${found.length - listed.length} more: use Find.`));
  }

  // The layout is that of Explorer.samples in explorer.py.
  unpack(one) {
    let at = one.at, ticks = 0;
    const read = (count, size, get) => Array.from({ length: count }, () => get.call(this.samples, (at += size) - size, true));
    const scaled = (step, [low, high], steps) => low + ((high - low) * step) / steps;
    const times = read(one.points, 4, DataView.prototype.getUint32).map((gap) => scaled((ticks += gap), one.span, this.steps.time));
    const lines = Array.from({ length: one.lines }, () => read(one.points, 4, DataView.prototype.getFloat32));
    const shades = Array.from({ length: one.levels ?? 0 }, () => read(one.columns, 1, DataView.prototype.getUint8));
    return { times, lines, shades };
  }

  scalogram(one, shades, when) {
    const { shades: most, full } = this.steps, [start, end] = one.span, top = Math.max(8, ...shades.map((row) => Math.max(...row.filter((shade) => shade !== GAP))));
    const ticks = top > 16 ? [0, 0.02, 0.1, 0.25, 0.5] : [0, 0.01, 0.05, 0.1, 0.2];
    const names = shades.map((_, level) => (one.stepped ? counted(one.finest * 2 ** level, "step") : duration(one.finest * 2 ** level)));
    const trace = {
      type: "heatmap", yaxis: "y2", colorscale: "Cividis", zmin: 0, zmax: top, hoverongaps: false, hoverinfo: "x+text",
      x: Array.from({ length: one.columns + 1 }, (_, edge) => when(start + ((end - start) * edge) / one.columns)),
      z: shades.map((row) => row.map((shade) => (shade === GAP ? null : shade))),
      text: shades.map((row, level) => row.map((shade) => `changes by ${percent(full * (shade / most) ** 2)} over ${names[level]}`)),
      colorbar: {
        title: { text: "Change" }, thickness: 10, outlinewidth: 0, len: 0.41, y: 0, yanchor: "bottom", ypad: 0,
        tickvals: ticks.map((share) => most * Math.sqrt(share / full)), ticktext: ticks.map((share) => `${100 * share}%`),
      },
    };
    const tickvals = [...names.keys()].filter((level) => names.length < 8 || level % 2 === 0);
    return [trace, axis("Time scale", { domain: [0, 0.34], showgrid: false, tickvals, ticktext: tickvals.map((level) => names[level]) })];
  }

  marks(one, episodes, when) {
    const upright = (time, line) => ({ type: "line", yref: "y domain", x0: when(time), x1: when(time), y0: 0, y1: 1, line });
    const level = { type: "line", xref: "paper", x0: 0, x1: 1, y0: one.baseline, y1: one.baseline, line: { color: colour("ink"), width: 1, dash: "dash" } };
    const shapes = [{ ...level, showlegend: true, name: one.twins ? "Its twins" : "Baseline" }], annotations = [];
    episodes.forEach(([, kind, , start, end], place) => {
      const band = { type: "rect", x1: when(end), layer: "below", fillcolor: colour("orange"), opacity: ["step", "drift"].includes(kind) ? 0.12 : 0.06 };
      shapes.push(kind === "spike" ? { ...upright(start, { color: colour("orange"), width: 1, dash: "dot" }), opacity: 0.6 } : { ...upright(start, { width: 0 }), ...band });
      annotations.push({ x: when(start), yref: "y domain", y: 1 - 0.06 * (place % 3), yanchor: "top", text: String(place + 1), showarrow: false, xanchor: "left", font: { color: colour("orange") } });
    });
    if (one.onset !== null) shapes.push({ ...upright(one.onset, { color: colour("orange"), width: 2 }), showlegend: true, name: "Onset of the verdict's fall" });
    return { shapes, annotations };
  }

  drawSeries() {
    const one = this.chosen, { times, lines, shades } = this.unpack(one), [start, end] = one.span;
    const when = (time) => (one.stepped ? time : new Date(1000 * time).toISOString().slice(0, -1));
    const unit = one.unit || "as imported", better = `${one.higher ? "Higher" : "Lower"} is better.`;
    const thinned = one.points < one.samples ? ` ${one.points.toLocaleString("en")} are drawn, with each stretch's extremes.` : "";
    const below = shades.length ? "Below is its wavelet scalogram." : "A scalogram needs 8.";
    caption("series", `${one.metric} on ${one.node} ${one.detail}`, `${better} ${counted(one.samples, "sample")}.${thinned} ${below} Drag to zoom, and double-click to return.`);

    // A line across a long pause would pass for measurements.
    const pause = Math.max((end - start) / 15, (8 * (end - start)) / times.length);
    const broken = (values) => values.flatMap((value, place) => (times[place] - times[place - 1] > pause ? [null, value] : [value]));
    const traces = lines.map((values, place) => {
      const [name, hue] = lines.length === 1 ? ["Measured", "blue"] : [["Capacity", "quiet"], ["Delivered", "blue"]][place];
      const look = { mode: "lines+markers", line: { color: colour(hue), width: times.length > 200 ? 0.25 : 1 }, marker: { size: times.length > 200 ? 3 : 5 } };
      return { name, x: broken(times.map(when)), y: broken(values), hovertemplate: `%{x}<br>${name} %{y:.4~r} ${plain(one.unit)}`, ...look };
    });
    const episodes = one.episodes.filter(([scale]) => this.scale === null || scale === this.scale).slice(0, 6);
    const [low, high] = [Math.min(one.range[0], one.baseline), Math.max(one.range[1], one.baseline)];
    const room = Math.max(0.12 * (high - low), 0.02 * Math.abs(high)) || 1;
    const layout = {
      height: shades.length ? 500 : 320, showlegend: true, ...this.marks(one, episodes, when),
      xaxis: axis(one.stepped ? "Step" : "Time (UTC)", { type: one.stepped ? "linear" : "date", anchor: shades.length ? "y2" : "y" }),
      yaxis: axis(plain(`${one.metric} (${unit})`), { domain: [shades.length ? 0.39 : 0, 1], range: [low - room, high + room] }),
    };
    if (end > start) layout.xaxis.range = [when(start - (end - start) / 200), when(end + (end - start) / 200)];
    if (shades.length) [traces[traces.length], layout.yaxis2] = this.scalogram(one, shades, when);
    plot("series", traces, layout);
    byId("episodes").replaceChildren(...episodes.map(([, , severity, , , label], place) =>
      el("li", {}, el("b", { style: "color: var(--orange)" }, `${place + 1} `), label, el("span", { class: "quiet" }, `, ${percent(severity)} lost`))));
  }
}
