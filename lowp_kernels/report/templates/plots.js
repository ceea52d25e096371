// Okabe and Ito's colours, with a shape each so that colour is never the only cue.
const COLOURS = ["#2b8fd0", "#009e73", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9"];
const SHAPES = ["circle", "square", "diamond", "cross", "star", "hexagram", "x"];
const GRID = "rgba(125, 133, 144, 0.25)";

// plotly reads a few HTML tags in every label.
const asLabel = (text) => text.replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`);
const asLines = (...lines) => lines.filter(Boolean).map(asLabel).join("<br>");
const ink = () => getComputedStyle(document.body).color;

const styleAt = (i) => ({ color: COLOURS[i % COLOURS.length], symbol: SHAPES[i % SHAPES.length] });
const styleOf = (kernel) => styleAt(DATA.kernels.indexOf(kernel));

// Linear up to 1 and logarithmic above, as errors are zero, near a half, huge or infinite.
const HIGHEST = 1e6;
function heightOf(ulp) {
  if (ulp === Infinity) return 1.5 + Math.log10(HIGHEST) / 2;
  return ulp <= 1 ? ulp : 1 + Math.log10(Math.min(ulp, HIGHEST)) / 2;
}

function errorAxis(errors) {
  const ticks = [0, 0.5, 1, 10, 100, 1e3, 1e4, 1e5, HIGHEST, Infinity];
  const ticktext = ["0", "0.5", "1", "10", "100", "10³", "10⁴", "10⁵", "≥ 10⁶", "∞"];
  const top = errors.reduce((most, ulp) => Math.max(most, heightOf(ulp) || 0), 1);
  const range = [-0.06 * top, 1.1 * top];
  return { title: { text: "max ULP" }, tickvals: ticks.map(heightOf), ticktext, range };
}

function logAxis(values, text, format) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const low = logs.reduce((a, b) => Math.min(a, b), Infinity);
  const high = logs.reduce((a, b) => Math.max(a, b), -Infinity);
  const axis = { type: "log", title: { text } };
  if (!logs.length) return axis;
  const span = high - low;
  const steps = span > 2.5 ? [1] : span > 0.9 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7];
  const tickvals = [];
  for (let power = Math.floor(low) - 1; power <= high + 1; power++) {
    tickvals.push(...steps.map((step) => Number((step * 10 ** power).toPrecision(2))));
  }
  const margin = Math.max(0.08 * span, 0.2 - span / 2);
  return { ...axis, tickvals, ticktext: tickvals.map(format), range: [low - margin, high + margin] };
}

const timeAxis = (values, text) =>
  logAxis(values, text, (seconds) => formatSeconds(seconds).replace(/\.0+ |(\.\d)0 /, "$1 "));

// plotly holds the page up for a second or more as it loads, so it waits until a plot is in sight.
function whenInSight(box) {
  return new Promise((resolve) => {
    const watcher = new IntersectionObserver((entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      watcher.disconnect();
      requestAnimationFrame(() => setTimeout(resolve));
    }, { rootMargin: "300px" });
    watcher.observe(box);
  });
}

async function draw(box, traces, layout) {
  const turn = (box.turn = Symbol());
  if (!window.Plotly) await whenInSight(box);
  try {
    await loadScript("plotly.min.js");
  } catch (error) {
    box.textContent = error.message;
    return;
  }
  if (box.turn !== turn) return;
  for (const name of Object.keys(layout).filter((key) => /^[xy]axis/.test(key))) {
    layout[name] = { gridcolor: GRID, zeroline: false, automargin: true, ...layout[name] };
  }
  const shared = {
    font: { color: ink(), family: "system-ui, sans-serif", size: 13 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 50, r: 10, t: 10, b: 40 },
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    hovermode: "closest",
  };
  await Plotly.react(box, traces, { ...shared, ...layout }, { displayModeBar: false, responsive: true });
}

// Each point has a kernel, a speed, a ulp, whether it is on the front, a text and an address.
async function drawScatter(box, points, { relative, joined }) {
  const traces = DATA.kernels.flatMap((kernel) => {
    const own = points.filter((point) => point.kernel === kernel);
    const { color, symbol } = styleOf(kernel);
    const shared = { name: asLabel(kernel), legendgroup: kernel, mode: "markers" };
    const key = { ...shared, x: [null], y: [null], marker: { color, symbol, size: 10 } };
    const marks = {
      ...shared,
      showlegend: false,
      x: own.map((point) => point.speed),
      y: own.map((point) => heightOf(point.ulp)),
      hovertext: own.map((point) => point.text),
      hoverinfo: "text",
      customdata: own.map((point) => point.address),
      marker: { color, size: 9, opacity: 0.8, symbol: own.map((p) => symbol + (p.front ? "" : "-open")) },
    };
    return own.length ? [key, marks] : [];
  });
  if (joined) {
    const front = points.filter((point) => point.front).sort((a, b) => a.ulp - b.ulp);
    traces.unshift({
      name: "Pareto front",
      mode: "lines",
      hoverinfo: "skip",
      x: front.map((point) => point.speed),
      y: front.map((point) => heightOf(point.ulp)),
      line: { color: ink(), width: 1, shape: "vh" },
    });
  }
  const speeds = points.map((point) => point.speed);
  const xaxis = relative
    ? logAxis(speeds, `speed-up over ${DATA.peer} (faster →)`, (ratio) => `${ratio}×`)
    : timeAxis(speeds, "time per call (faster →)");
  if (!relative) xaxis.range?.reverse();
  const line = { color: ink(), dash: "dot", width: 1 };
  const shapes = [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: 0.5, y1: 0.5, line }];
  const yaxis = errorAxis(points.map((point) => point.ulp));
  await draw(box, traces, { xaxis, yaxis, shapes, showlegend: true });
  box.removeAllListeners?.("plotly_click");
  box.on?.("plotly_click", (event) => (location.hash = event.points[0].customdata));
}

