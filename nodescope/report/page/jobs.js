const rankLabel = (row) => plain(`${row.rank} on ${row.node}`);
const rowsHeight = (job) => 110 + Math.min(520, Math.max(90, 34 * job.ranks.length));

function rankAxis(job) {
  const step = Math.ceil(job.ranks.length / 24), places = job.ranks.map((_, place) => place).filter((place) => place % step === 0);
  return axis("Rank", { tickvals: places, ticktext: places.map((place) => rankLabel(job.ranks[place])), range: [job.ranks.length - 0.5, -0.5], showgrid: false, fixedrange: true });
}

function showWholeRun(job) {
  const { bin_seconds: width, percent_waiting: shares, window: [from, until] } = job.timeline;
  const some = job.ranks.length < job.size ? ` These are ${job.ranks.length} of its ${counted(job.size, "rank")}.` : "";
  caption("job-run", "The whole run", `A rank that stays blue while the others turn orange is the one that they wait for. The frame marks the stretch below.${some}`);
  plot("job-run", [{
    type: "heatmap", z: shares, x0: width / 2, dx: width, zmin: 0, zmax: 100, ygap: job.ranks.length > 24 ? 0 : 3,
    colorscale: [[0, "#4fa6dc"], [0.5, colour("line")], [1, "#ef8a47"]], hovertemplate: "%{z}% waiting at %{x:.3~r} s",
    colorbar: { title: { text: "Waiting" }, ticksuffix: "%", thickness: 10, outlinewidth: 0 },
  }], {
    height: rowsHeight(job), xaxis: axis("Time (s)", { showgrid: false }), yaxis: rankAxis(job),
    shapes: [{ type: "rect", x0: from, x1: until, yref: "paper", y0: 0, y1: 1, line: { color: colour("ink"), width: 1 } }],
  });
}

function showCalls(job) {
  const { calls, messages, window: [from, until] } = job.timeline, places = new Map(job.ranks.map((row, place) => [row.rank, place]));
  caption("job-calls", "Calls and messages", `${duration(until - from)} of the run. Between its calls a rank computes. Drag to zoom; perfetto.json in the trace's folder has the rest.`);
  if (!calls.length) return empty("job-calls", "It made no calls.");
  const ms = (seconds) => 1000 * (seconds - from);
  const bars = (name, hue, spans) => ({
    type: "bar", orientation: "h", name, width: 0.6, marker: { color: hue, line: { width: 0.4, color: hue } }, hoverinfo: "text", textposition: "none",
    y: spans.map(([rank]) => places.get(rank)), base: spans.map(([, start]) => ms(start)), x: spans.map(([, start, end]) => 1000 * (end - start)),
    hovertext: spans.map(([, start, end, call]) => `${plain(call)}: ${duration(end - start)}`),
  });
  const arrows = {
    mode: "lines+markers", name: "Message, to its dot", line: { color: colour("ink"), width: 0.7 }, opacity: 0.7, hoverinfo: "text",
    x: messages.flatMap(([, sent, , arrived]) => [ms(sent), ms(arrived), null]),
    y: messages.flatMap(([source, , target]) => [places.get(source), places.get(target), null]),
    marker: { size: messages.flatMap(() => [0, 5, 0]), line: { width: 0 }, opacity: 1 },
    text: messages.flatMap(([source, , target, , size]) => Array(3).fill(`${bytes(size)} from ${source} to ${target}`)),
  };
  plot("job-calls", [
    { ...bars("Computing", "#4fa6dc", job.ranks.map((row) => [row.rank, from, until, ""])), hoverinfo: "skip" },
    bars("Waiting for a late rank", "#ef8a47", calls.filter((c) => c[2] > c[1]).map(([rank, enter, waited, , name]) => [rank, enter, waited, name])),
    bars("Otherwise in MPI", colour("purple"), calls.map(([rank, , waited, leave, name]) => [rank, waited, leave, name])),
    arrows,
  ], {
    height: rowsHeight(job) + 40, barmode: "overlay", showlegend: true,
    // Hundreds of messages would hide the calls, so it opens on the first few.
    xaxis: axis(`Time after ${figure(from)} s (ms)`, { range: [0, ms(Math.min(until, messages[20 * job.ranks.length]?.[1] ?? until))], showgrid: false, rangeslider: { thickness: 0.12, range: [0, ms(until)] } }),
    yaxis: rankAxis(job),
  });
}

function showRankTimes(job) {
  caption("job-time", "Each rank's time", "Hover for the waiting that it caused the others.");
  const bars = (name, hue, seconds) => ({
    type: "bar", orientation: "h", name, marker: { color: hue }, y: job.ranks.map((_, place) => place), x: job.ranks.map(seconds), hoverinfo: "text", textposition: "none",
    hovertext: job.ranks.map((row) => `${name}: ${duration(seconds(row))}<br>Caused ${duration(row.caused_seconds)} of waiting`),
  });
  plot("job-time", [
    bars("Computing", "#4fa6dc", (row) => row.compute_seconds - (row.starved_seconds ?? 0)),
    bars("Queued for a CPU", colour("quiet"), (row) => row.starved_seconds ?? 0),
    bars("Waiting", "#ef8a47", (row) => Math.min(row.waited_seconds, row.mpi_seconds)),
    bars("Otherwise in MPI", colour("purple"), (row) => Math.max(0, row.mpi_seconds - row.waited_seconds)),
  ], { height: Math.max(320, rowsHeight(job)), barmode: "stack", showlegend: true, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" }, xaxis: axis("Time (s)"), yaxis: rankAxis(job) });
}

function showTraffic(job) {
  caption("job-traffic", "Traffic", `Bytes in point-to-point messages${job.block > 1 ? `, between blocks of ${job.block} ranks` : ""}. Blank pairs sent none.`);
  if (!job.traffic.length) return empty("job-traffic", "It used only collectives.");
  const side = Array.from({ length: Math.ceil(job.size / job.block) }, (_, place) => place * job.block);
  const [z, text, customdata] = [null, "", ""].map((blank) => side.map(() => side.map(() => blank)));
  for (const [from, to, count, size] of job.traffic) [z[from][to], text[from][to], customdata[from][to]] = [size, bytes(size), counted(count, "message")];
  const most = job.traffic.reduce((top, flow) => Math.max(top, flow[3]), 1), tickvals = [0, most / 2, most];
  const sides = { showgrid: false, showline: false, dtick: job.block * Math.ceil(side.length / 16) };
  plot("job-traffic", [{
    type: "heatmap", x: side, y: side, z, text, customdata, zmin: 0, zmax: most, xgap: 2, ygap: 2, hoverongaps: false,
    texttemplate: side.length <= 6 ? "%{text}" : "", hovertemplate: "%{y} to %{x}: %{text} in %{customdata}",
    colorscale: [[0, colour("line")], [1, "#4fa6dc"]], colorbar: { thickness: 10, outlinewidth: 0, tickvals, ticktext: tickvals.map(bytes) },
  }], { height: Math.max(320, rowsHeight(job)), xaxis: axis("To rank", sides), yaxis: axis("From rank", { ...sides, autorange: "reversed" }) });
}

function showJob(jobs, chosen, choose) {
  const job = jobs[chosen];
  byId("job").replaceChildren(
    el("div", { class: "controls" }, choices(jobs.map((one) => one.workload), chosen, choose)),
    el("h3", {}, job.verdict),
    ...job.notes.map((note) => el("p", { class: "note" }, `${note}.`)));
  [showWholeRun, showCalls, showRankTimes, showTraffic].forEach((show) => show(job));
}
