// What all the site's plots share: styles, axes and the call to plotly.
// Each colour has a shape, so that colour is never the only cue.
const GRID = "rgba(125, 133, 144, 0.25)";

// plotly reads a few HTML tags in every label.
const asLabel = (text) => text.replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`);
const asLines = (...lines) => lines.filter(Boolean).map(asLabel).join("<br>");
const ink = () => getComputedStyle(document.body).color;

const styleAt = (i) => ({ color: DATA.colours[i % DATA.colours.length], symbol: DATA.shapes[i % DATA.shapes.length] });
const styleOf = (kernel) => styleAt(DATA.kernels.indexOf(kernel));
const largest = (values) => values.reduce((most, value) => (value > most ? value : most), -Infinity);

// An error's height in a plot is linear up to 1 and logarithmic above, as errors are zero, near a
// half, huge or infinite. Each factor of ten adds 0.5, and infinity stands 0.5 above HIGHEST.
const HIGHEST = 1e6;
function heightOf(error) {
  if (error === Infinity) return 1.5 + Math.log10(HIGHEST) / 2;
  return error <= 1 ? error : 1 + Math.log10(Math.min(error, HIGHEST)) / 2;
}

// An axis has fewer ticks as it reaches higher, and fewer still if it is `short`.
function errorAxis(errors, text, { short = false, zero = "0" } = {}) {
  const ticks = [[0, zero], [0.5, "0.5"], [1, "1"], [2, "2"], [5, "5"], [10, "10"], [100, "100"], [1e3, "10³"], [1e4, "10⁴"], [1e5, "10⁵"], [HIGHEST, "≥ 10⁶"], [Infinity, "∞"]];
  const top = Math.max(largest(errors.map(heightOf)), 1);
  const crowding = [...(short || top > 2 ? [2, 5] : []), ...(short && top > 2.5 ? [0.5, 10, 1e3, 1e5, HIGHEST] : [])];
  const kept = ticks.filter(([value]) => !crowding.includes(value));
  const range = [-0.08 * top, 1.12 * top];
  return { title: { text }, tickvals: kept.map(([value]) => heightOf(value)), ticktext: kept.map(([, name]) => name), range };
}

// Make a logarithmic axis with round ticks, fewer as it spans more decades. The numbers are by eye.
// Bytes are round in `base` 2.
function logAxis(values, text, format, base = 10) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const axis = { type: "log", title: { text } };
  if (!logs.length) return axis;
  const [low, high] = [-largest(logs.map((log) => -log)), largest(logs)];
  const span = high - low;
  const steps = base === 2 || span > 2.5 ? [1] : span > 0.9 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const stride = base === 2 ? Math.ceil(span / 1.2) || 1 : 1;
  const [first, last] = [low, high].map((log) => Math.floor(log / Math.log10(base)));
  const tickvals = [];
  for (let power = first - stride; power <= last + stride; power += stride) {
    tickvals.push(...steps.map((step) => step * base ** power));
  }
  const margin = Math.max(0.08 * span, 0.2 - span / 2);
  return { ...axis, tickvals, ticktext: tickvals.map((value) => asTick(format(value))), range: [low - margin, high + margin] };
}

// The range of x that the address has under this key, or else the whole one.
function zoomedRange(key, whole) {
  const range = readState()[key]?.split(",").map(Number);
  return range?.length === 2 && range.every(Number.isFinite) && range[0] < range[1] ? range : whole;
}

// Add to `kept` each of the places, in order, that is in range and `gap` pixels from those kept.
function spacedTicks(places, [low, high], box, gap, kept = []) {
  const least = (gap * (high - low)) / (box.clientWidth - 90); // The rest is the y axis and margins.
  for (const place of places) {
    if (place >= low && place <= high && kept.every((other) => Math.abs(other - place) >= least)) kept.push(place);
  }
  return kept;
}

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

// A point's `customdata` is the changes to the address that a click on it makes. A click on the
// legend, and a range that the mouse chooses, go in the address too.
function listenTo(box, zoomKey) {
  const listeners = {
    plotly_click: ({ points }) => points[0].customdata && go(addressOf(points[0].customdata)),
    plotly_hover: ({ points }) => box.classList.toggle("clickable", Boolean(points[0].customdata)),
    plotly_unhover: () => box.classList.remove("clickable"),
    plotly_legendclick: ({ data, curveNumber }) => {
      go(addressOf({ hide: withToggled(readState().hide, data[curveNumber].legendgroup) }));
      return false; // plotly itself is to do nothing.
    },
    plotly_doubleclick: () => zoomKey && go(addressOf({ [zoomKey]: "" })),
    plotly_relayout: (change) => {
      const ends = [0, 1].map((end) => change[`xaxis.range[${end}]`]?.toFixed(2));
      if (ends[0]) go(addressOf({ [zoomKey]: ends.join() }));
    },
  };
  for (const [name, listener] of Object.entries(listeners)) {
    box.removeAllListeners(name);
    box.on(name, listener);
  }
}

// With a `zoomKey`, a mouse can choose a range of x. A finger only scrolls.
async function draw(box, traces, layout, zoomKey) {
  const turn = (box.turn = Symbol());
  if (!window.Plotly) await whenInSight(box);
  try {
    await loadScript("lowp-plotly.js");
  } catch (error) {
    box.textContent = error.message;
    return;
  }
  if (box.turn !== turn || !box.checkVisibility()) return; // The reader has moved on.
  for (const name of Object.keys(layout).filter((key) => /^[xy]axis/.test(key))) {
    const fixedrange = !zoomKey || name !== "xaxis";
    layout[name] = { gridcolor: GRID, zeroline: false, automargin: true, fixedrange, ...layout[name] };
    layout[name].title = { font: { size: 13 }, standoff: 8, ...layout[name].title };
  }
  const hidden = namesIn(readState().hide);
  for (const trace of traces) trace.visible = hidden.has(trace.legendgroup) ? "legendonly" : true;
  const shared = {
    font: { color: ink(), family: "system-ui, sans-serif", size: 13 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    width: box.clientWidth,
    height: box.clientHeight,
    margin: { l: 50, r: 15, t: 10, b: 40 },
    legend: { orientation: "h", y: 1.02, yanchor: "bottom", font: { size: 12 }, tracegroupgap: 0, itemdoubleclick: false },
    showlegend: hidden.size > 0 || distinct(traces.map((trace) => trace.legendgroup).filter(Boolean)).length > 1,
    hovermode: "closest",
    dragmode: Boolean(zoomKey) && !matchMedia("(any-pointer: coarse)").matches && "zoom",
  };
  await Plotly.react(box, traces, { ...shared, ...layout }, { displayModeBar: false, doubleClick: false, showTips: false });
  listenTo(box, zoomKey);
}
