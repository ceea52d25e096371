// Plot a case's time, error and memory over the commits. `points` has each commit's name, date and
// subject, and `at` is an index into it. A *step* is a lasting change between the commits `before`
// and `after`. A *line* is a series to draw, with its `name`, `color` and `symbol`.
const MARKS = { worse: "triangle-up", better: "triangle-down", note: "diamond-tall-open" };
const LINE_HEIGHT = 16; // Of a label, in pixels.

// The parts of the plot, from the top. `figure` is a list in a series, and `topic` that of its steps.
const PANELS = [
  { figure: "seconds", topic: "speed", heightOf: Number, shape: "linear", axisOf: (values) => logAxis(values, "time per call", formatSeconds) },
  { figure: "ulp", topic: "error", heightOf, shape: "hv", axisOf: (values) => errorAxis(values, "max ULP", { short: true }) },
  { figure: "memory", topic: "memory", heightOf: Number, shape: "hv", axisOf: memoryAxis },
];

function memoryAxis(values) {
  const top = Math.max(largest(values), 2);
  const step = 2 ** Math.floor(Math.log2(top / 1.5));
  const tickvals = [0, step, 2 * step, 3 * step];
  const ticktext = tickvals.map((bytes) => asTick(formatBytes(bytes)));
  return { title: { text: "peak memory" }, tickvals, ticktext, range: [-0.1 * top, 1.15 * top] };
}

const stepOf = (series, step, points) => ({ case: series.case, kernel: series.latest.kernel, step: points[step.after][0] });
const measuredAt = (series) => [...series.ulp.keys()].filter((at) => series.seconds[at] > 0 || series.ulp[at] >= 0);

// Return plotly's traces for one line: its values in each panel, and a mark for each step.
function historyTraces({ series, name, color, symbol }, panels, points) {
  const { seconds, ulp, misrounded, memory } = series;
  const x = measuredAt(series);
  const stepsAt = Map.groupBy(series.steps, (step) => step.after);
  const describe = (at) => asLines(
    name,
    points[at].join(" ").slice(0, 80),
    formatSeconds(seconds[at]),
    ulp[at] >= 0 && `${formatNumber(ulp[at])} ULP, ${formatCount(misrounded[at]) || "?"} misrounded`,
    formatBytes(memory[at]),
    ...(stepsAt.get(at) ?? []).map((step) => step.text),
  );
  const shared = { legendgroup: name, name: asLabel(name), hoverinfo: "text", showlegend: false };
  const hovertext = x.map(describe);
  // A step's mark lies on a point of the line, and plotly may give a click to either.
  const customdata = x.map((at) => (stepsAt.has(at) ? stepOf(series, stepsAt.get(at)[0], points) : null));
  const lines = panels.map((panel, i) => ({
    ...shared,
    x,
    y: x.map((at) => panel.heightOf(series[panel.figure][at])),
    yaxis: `y${i + 1}`,
    hovertext,
    customdata,
    showlegend: i === 0,
    mode: "lines+markers",
    marker: { color, symbol, size: 7, maxdisplayed: x.length > byId("history-plot").clientWidth / 25 ? 12 : 0 },
    line: { color, width: 1.5, shape: panel.shape },
  }));
  const marks = series.steps.map((step) => {
    // A kernel that stopped working has no value there, so its mark is as high as its last one.
    const at = x.includes(step.after) ? step.after : step.before;
    const i = Math.max(panels.findIndex((panel) => panel.topic === step.topic), 0);
    return {
      ...shared,
      x: [step.after],
      y: [panels[i].heightOf(series[panels[i].figure][at])],
      yaxis: `y${i + 1}`,
      meta: "step",
      customdata: [stepOf(series, step, points)],
      hovertext: [describe(step.after)],
      mode: "markers",
      marker: { color, symbol: MARKS[step.effect], size: 15, line: { color: ink(), width: 1.5 } },
    };
  });
  return [...lines, ...marks];
}

// Label the commits of steps first, in bold, and others where there is room. If the steps' labels
// do not fit side by side, all are turned upright, and steps that are still too close share one.
function commitAxis(box, points, stepped) {
  const range = zoomedRange("zoom", [-0.5 - points.length / 100, points.length * 1.01 - 0.5]);
  const inSight = spacedTicks(stepped, range, box, 0).sort((a, b) => a - b);
  const width = 8 * largest(points.map(([name]) => name.length)) + 24;
  const fitsIn = (gap) => spacedTicks(inSight, range, box, gap).length === inSight.length;
  const labelled = fitsIn(LINE_HEIGHT) ? inSight : spacedTicks(inSight, range, box, 2 * LINE_HEIGHT + 4);
  const sharing = Map.groupBy(inSight, (at) => labelled.findLast((tick) => tick <= at));
  const textOf = (at) => {
    if (!sharing.has(at)) return asLabel(points[at][0]);
    const [first, ...others] = sharing.get(at).map((one) => points[one][0]);
    return `<b>${asLines(first, others.length > 1 ? `${others.length} more` : others[0])}</b>`;
  };
  const tickvals = spacedTicks([...points.keys()].reverse(), range, box, width, [...labelled]);
  return { range, tickvals, ticktext: tickvals.map(textOf), tickangle: fitsIn(width) ? 0 : -90, showgrid: false };
}

function drawHistory(lines, points, stepped) {
  const box = byId("history-plot");
  const valuesOf = (panel) => lines.flatMap(({ series }) => series[panel.figure]);
  const used = PANELS.filter((panel) => valuesOf(panel).some((value) => value >= 0));
  const panels = used.length ? used : PANELS.slice(0, 1);
  box.style.height = `${8 + 10 * panels.length}rem`;
  const layout = { xaxis: { ...commitAxis(box, points, stepped), anchor: `y${panels.length}` } };
  panels.forEach((panel, i) => {
    const domain = [1 - (i + 0.88) / (panels.length - 0.12), 1 - i / (panels.length - 0.12)].map((end) => Math.max(end, 0));
    layout[`yaxis${i ? i + 1 : ""}`] = { ...panel.axisOf(valuesOf(panel)), domain };
  });
  const line = { color: GRID, width: 3 };
  layout.shapes = stepped.map((x) => ({ type: "line", yref: "paper", y0: 0, y1: 1, x0: x, x1: x, line, layer: "below" }));
  draw(box, lines.flatMap((one) => historyTraces(one, panels, points)), layout, "zoom");
}

function valuesTable(lines, points) {
  const columns = [["time", "seconds", formatSeconds], ["peak memory", "memory", formatBytes], ["max ULP", "ulp", formatNumber], ["misrounded", "misrounded", formatCount]]
    .filter(([, figure]) => lines.some(({ series }) => series[figure].some((value) => value >= 0)));
  const rows = [...points.keys()].reverse().flatMap((at) =>
    lines.filter(({ series }) => series.seconds[at] > 0 || series.ulp[at] >= 0).map(({ series, name }) =>
      [`${points[at][0]} ${points[at][2]}`, name, ...columns.map(([, figure, format]) => format(series[figure][at]))]));
  return makeTable(["at", "of", ...columns.map(([heading]) => heading)], rows, 2);
}

// Draw each of the rivals, or if the address asks for it, each variant of the chosen kernel.
function showHistory(rivals, variants, { points, namesKernels }, state) {
  const lines = state.variants
    ? variants.map((series, i) => ({ series, name: series.configuration, ...styleAt(i) }))
    : rivals.map((series) => ({ series, name: series.latest.kernel, ...styleOf(series.latest.kernel) }));
  byId("history").hidden = !lines.some(({ series }) => measuredAt(series).length > 1 || series.steps.length);
  if (byId("history").hidden) return;
  const others = `Draw ${namesKernels ? variants[0].latest.kernel : "it"} with every thread count and layout`;
  const toggle = link({ variants: !state.variants && "all", hide: "" }, state.variants ? "Draw only this case" : others);
  byId("history-variants").replaceChildren(variants.length > 1 || state.variants ? toggle : "");
  const steps = lines.flatMap((line) => line.series.steps.map((step) => ({ ...step, ...line }))).sort((a, b) => b.after - a.after);
  drawHistory(lines, points, distinct(steps.map((step) => step.after)));
  byId("history-steps").replaceChildren(...steps.map((step) => {
    const [commit, , subject] = points[step.after];
    const change = element("span", { className: step.effect }, link(stepOf(step.series, step, points), step.text));
    const owner = namesKernels || state.variants ? element("span", {}, step.name) : "";
    return element("li", {}, change, owner, element("span", {}, element("code", {}, commit), ` ${subject}`));
  }));
  fillWhenOpen(byId("history-values"), () => valuesTable(lines, points));
}
