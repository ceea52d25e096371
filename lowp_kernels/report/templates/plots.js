// What all the site's plots share: styles, axes and the call to plotly. Also the scatter plot.
// Each colour has a shape, so that colour is never the only cue.
const SHAPES = ["circle", "square", "diamond", "cross", "star", "hexagram", "x", "pentagon"];
const GRID = "rgba(125, 133, 144, 0.25)";

// plotly reads a few HTML tags in every label.
const asLabel = (text) => text.replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`);
const asLines = (...lines) => lines.filter(Boolean).map(asLabel).join("<br>");
const ink = () => getComputedStyle(document.body).color;

const styleAt = (i) => ({ color: DATA.colours[i % DATA.colours.length], symbol: SHAPES[i % SHAPES.length] });
const styleOf = (kernel) => styleAt(DATA.kernels.indexOf(kernel));

// An error's height in a plot is linear up to 1 and logarithmic above, as errors are zero, near a
// half, huge or infinite. Each factor of ten adds 0.5, and infinity stands 0.5 above HIGHEST.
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

// Make a logarithmic axis with round ticks, fewer as it spans more decades. The numbers are by eye.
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

// With `zooms`, a mouse can choose a range of x, which goes in the address. A finger only scrolls.
async function draw(box, traces, layout, { zooms = false } = {}) {
  const turn = (box.turn = Symbol());
  if (!window.Plotly) await whenInSight(box);
  try {
    await loadScript("lowp-plotly.js");
  } catch (error) {
    box.textContent = error.message;
    return;
  }
  if (box.turn !== turn) return; // A later call has taken over the box.
  for (const name of Object.keys(layout).filter((key) => /^[xy]axis/.test(key))) {
    const fixedrange = !zooms || name !== "xaxis";
    layout[name] = { gridcolor: GRID, zeroline: false, automargin: true, fixedrange, ...layout[name] };
  }
  const range = readState().zoom?.split(",").map(Number);
  if (zooms && range?.length === 2 && range.every(Number.isFinite)) layout.xaxis.range = range;
  const shared = {
    font: { color: ink(), family: "system-ui, sans-serif", size: 13 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 50, r: 10, t: 10, b: 40 },
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    showlegend: true,
    hovermode: "closest",
    dragmode: zooms && !matchMedia("(any-pointer: coarse)").matches && "zoom",
  };
  const settings = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };
  await Plotly.react(box, traces, { ...shared, ...layout }, settings);
  for (const name of ["plotly_click", "plotly_relayout", "plotly_doubleclick"]) box.removeAllListeners(name);
  box.on("plotly_click", ({ points }) => points[0].customdata && go(points[0].customdata));
  box.on("plotly_doubleclick", () => zooms && go(addressOf({ zoom: "" })));
  box.on("plotly_relayout", (change) => {
    const ends = [0, 1].map((end) => change[`xaxis.range[${end}]`]?.toFixed(2));
    if (ends[0]) go(addressOf({ zoom: ends.join() }));
  });
}

// Each point has a kernel, a speed, a ulp, a text, an address, and whether it is `exact` and on the
// `front`, where no other beats it in both speed and error. With `relative` a speed is a speed-up
// over the peer, and otherwise a time. `joined` draws a line through the front.
function drawScatter(box, points, { relative, joined }) {
  const traces = DATA.kernels.flatMap((kernel) => {
    const ofKernel = points.filter((point) => point.kernel === kernel);
    const { color, symbol } = styleOf(kernel);
    const shared = { name: asLabel(kernel), legendgroup: kernel, mode: "markers" };
    // A trace with no point gives the legend a filled mark, even if the first real one is hollow.
    const legendKey = { ...shared, x: [null], y: [null], marker: { color, symbol, size: 10 } };
    const marks = {
      ...shared,
      showlegend: false,
      x: ofKernel.map((point) => point.speed),
      y: ofKernel.map((point) => heightOf(point.ulp)),
      hovertext: ofKernel.map((point) => point.text),
      hoverinfo: "text",
      customdata: ofKernel.map((point) => point.address),
      marker: { color, size: 9, opacity: 0.8, symbol: ofKernel.map((p) => symbol + (p.exact ? "" : "-open")) },
    };
    return ofKernel.length ? [legendKey, marks] : [];
  });
  if (joined) {
    const front = points.filter((point) => point.front).sort((a, b) => a.ulp - b.ulp || b.speed - a.speed);
    traces.unshift({
      showlegend: false,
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
  draw(box, traces, { xaxis, yaxis, shapes });
}
