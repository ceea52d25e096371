// Plot a case's time and error over the commits. `axis` has each commit's name, date and subject,
// and `at` is an index into it. A *step* is a lasting change between the commits `before` and `after`.
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot"];
const MARKS = { worse: "triangle-up", better: "triangle-down", note: "diamond-tall-open" };

const stepOf = (series, step, axis) => ({ case: series.case, kernel: series.kernel, step: axis[step.after][0] });
const measuredAt = (series) => [...series.ulp.keys()].filter((at) => series.seconds[at] > 0 || series.ulp[at] >= 0);

// A *series* is one kernel's history under one set of `conditions`: its layout and threads. Return
// its line of times for the upper plot, its line of errors for the lower, and a mark for each step.
// The traces are Plotly's. `heightOf` puts an error on a scale that is logarithmic above 1 ULP.
function historyTraces(series, axis, { color, symbol, dash }) {
  const { seconds, ulp, misrounded } = series;
  const x = measuredAt(series);
  const describe = (at, ...more) =>
    asLines(
      nameOf(series),
      axis[at].join(" ").slice(0, 80),
      seconds[at] > 0 && formatSeconds(seconds[at]),
      ulp[at] >= 0 && `${ulp[at]} ULP, ${Number.isNaN(misrounded[at]) ? "?" : misrounded[at]} misrounded`,
      ...more,
    );
  const shared = { legendgroup: nameOf(series), name: asLabel(nameOf(series)), hoverinfo: "text" };
  const hovertext = x.map((at) => describe(at));
  const marker = { color, symbol, size: 7, maxdisplayed: x.length > 40 ? 12 : 0 };
  const line = { ...shared, x, hovertext, marker, mode: "lines+markers" };
  const style = { color, dash, width: 1.5 };
  const traces = [
    { ...line, y: x.map((at) => seconds[at]), line: style },
    { ...line, y: x.map((at) => heightOf(ulp[at])), line: { ...style, shape: "hv" }, yaxis: "y2", showlegend: false },
  ];
  for (const step of series.steps) {
    // A kernel that stopped working has no value there, so its mark goes on the last one.
    const at = x.includes(step.after) ? step.after : step.before;
    traces.push({
      ...shared,
      x: [step.after],
      y: [step.topic === "speed" ? seconds[at] : heightOf(ulp[at])],
      yaxis: step.topic === "speed" ? "y" : "y2",
      meta: "step",
      customdata: [addressOf(stepOf(series, step, axis))],
      mode: "markers",
      showlegend: false,
      hovertext: [describe(step.after, step.text)],
      marker: { color, symbol: MARKS[step.effect], size: 15, line: { color: ink(), width: 1.5 } },
    });
  }
  return traces;
}

function showHistory(shown, axis) {
  byId("history").hidden = !shown.some((series) => measuredAt(series).length > 1 || series.steps.length);
  if (byId("history").hidden) return;
  const conditions = [...new Set(shown.map((series) => series.conditions))];
  // Dashes are lost in a long, noisy line, so the conditions take the colours where they can.
  const isOneKernel = shown.every((series) => series.kernel === shown[0].kernel);
  const traces = shown.flatMap((series) => {
    const index = conditions.indexOf(series.conditions);
    const style = isOneKernel ? styleAt(index) : styleOf(series.kernel);
    return historyTraces(series, axis, { ...style, dash: DASHES[index % DASHES.length] });
  });
  const steps = shown.flatMap((series) => series.steps.map((step) => ({ ...step, series })));
  const box = byId("history-plot");
  // Label about one commit for each 110 pixels, counting back so that the newest has a label.
  const every = Math.ceil(axis.length / Math.max(box.clientWidth / 110, 2));
  const tickvals = [...axis.keys()].filter((at) => (axis.length - 1 - at) % every === 0);
  const line = { color: GRID, width: 3 };
  draw(box, traces, {
    xaxis: { tickvals, ticktext: tickvals.map((at) => asLabel(axis[at][0])), anchor: "y2", showgrid: false },
    yaxis: { ...timeAxis(shown.flatMap((series) => series.seconds), "time per call"), domain: [0.42, 1] },
    yaxis2: { ...errorAxis(shown.flatMap((series) => series.ulp)), domain: [0, 0.36] },
    shapes: [...new Set(steps.map((step) => step.after))].map((x) => (
      { type: "line", yref: "paper", y0: 0, y1: 1, x0: x, x1: x, line, layer: "below" }
    )),
  }, { zooms: true });
  const items = steps.sort((a, b) => b.after - a.after).map((step) => {
    const [name, , subject] = axis[step.after];
    const change = element("span", { className: step.effect }, link(stepOf(step.series, step, axis), step.text));
    const commit = element("span", {}, element("code", {}, name), ` ${subject}`);
    return element("li", {}, change, element("span", {}, nameOf(step.series)), commit);
  });
  byId("history-steps").replaceChildren(...items);
  fillWhenOpen(byId("history-values"), () => {
    const rows = [...axis.keys()].reverse().flatMap((at) =>
      shown.filter((series) => series.seconds[at] > 0 || series.ulp[at] >= 0).map((series) => [
        `${axis[at][0]} ${axis[at][2]}`,
        nameOf(series),
        series.seconds[at] ? formatSeconds(series.seconds[at]) : "",
        formatUlp(series.ulp[at]),
        formatCount(series.misrounded[at]),
      ]));
    return makeTable("Every value", ["at", "backend", "time", "max ULP", "misrounded"], rows, 2);
  });
}
