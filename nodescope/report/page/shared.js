// Text from users and nodes enters the page only as text nodes, and charts only through `plain`.
const byId = (id) => document.getElementById(id);
const undrawn = new Map();
const whenIdle = window.requestIdleCallback?.bind(window) ?? ((work) => setTimeout(work, 50));
const collator = new Intl.Collator("en", { numeric: true });

function el(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value !== null) made.setAttribute(name, value);
  }
  made.append(...children.flat().filter((child) => child !== null));
  return made;
}

// Plotly reads a subset of HTML in every label, and %{...} in hover templates.
const plain = (text) => String(text).replace(/[&<>%]/g, (mark) => `&#${mark.charCodeAt(0)};`);

function figure(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4)) return value.toExponential(2);
  if (size >= 1e5) return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
  return value.toLocaleString("en", size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;
const tint = (colour, strength) => `background: color-mix(in srgb, var(--${colour}) ${Math.round(60 * Math.min(1, strength))}%, var(--page))`;

function median(values) {
  const sorted = Float64Array.from(values).sort();
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

function inUnits(value, units) {
  const [name, size] = units.find(([, size]) => value >= size) ?? units.at(-1);
  return `${Number((value / size).toPrecision(value / size < 100 ? 2 : 3))} ${name}`;
}
const bytes = (value) => inUnits(value, [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]]);
const duration = (value) => inUnits(value, [["days", 86400], ["h", 3600], ["min", 60], ["s", 1], ["ms", 1e-3], ["µs", 1e-6]]);

function colour(name) {
  const probe = document.body.appendChild(el("i", { style: `color: var(--${name})` }));
  const found = getComputedStyle(probe).color;
  probe.remove();
  return found;
}

function caption(id, title, explanation) {
  byId(`${id}-title`).replaceChildren(title, el("span", { class: "quiet" }, explanation));
}

function empty(id, text) {
  undrawn.delete(id);
  window.Plotly?.purge(byId(id));
  byId(id).replaceChildren(el("p", { class: "empty" }, text.split("`").map((part, place) => (place % 2 ? el("code", {}, part) : part))));
}

function axis(title, more = {}) {
  const line = colour("line");
  return { title: { text: title, standoff: 8 }, gridcolor: line, linecolor: line, zeroline: false, automargin: true, ...more };
}

function plot(id, traces, layout) {
  byId(id).querySelector(".empty")?.remove();
  const common = {
    height: 320,
    margin: { l: 10, r: 10, t: 34, b: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", size: 12, color: colour("quiet") },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("ink") }, namelength: 0 },
  };
  if (!undrawn.size) whenIdle(drawNext, { timeout: 1000 });
  undrawn.set(id, [traces, { ...common, ...layout }]);
  byId(id).style.minHeight = `${layout.height ?? common.height}px`;
  delete document.body.dataset.drawn;
}

// Charts are slow to load and draw, so they come one at a time, the nearest first, between clicks.
function drawNext() {
  const distance = (id) => Math.abs(byId(id).getBoundingClientRect().top - innerHeight / 3);
  const [id] = [...undrawn.keys()].sort((a, b) => distance(a) - distance(b));
  if (id && !window.Plotly) {
    document.body.append(el("script", {}, byId("plotly").textContent));
  } else if (id) {
    Plotly.react(byId(id), ...undrawn.get(id), { responsive: true, displayModeBar: false });
    undrawn.delete(id);
  }
  if (undrawn.size) whenIdle(drawNext, { timeout: 1000 });
  else document.body.dataset.drawn = "true";
}

function choices(labels, chosen, choose) {
  return labels.map((label, place) =>
    el("button", { type: "button", "aria-pressed": place === chosen, onclick: () => choose(place) }, label));
}

function more(shown, total, extend) {
  if (shown >= total) return null;
  const button = el("button", { type: "button", onclick: extend }, "Show more");
  return el("div", { class: "controls" }, button, el("span", { class: "quiet" }, `${shown} of ${counted(total, "node")}`));
}
