const DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot"];
const MARKS = { worse: "triangle-up", better: "triangle-down", note: "diamond-tall-open" };

const caseFiles = new Map();
const cases = new Map();
async function loadCase(name) {
  caseFiles.set(name, (data) => cases.set(name, data));
  await loadScript(`cases/${name}.js`);
  return cases.get(name);
}

const numbers = (values) => values.map((value) => (value === null ? NaN : Number(value)));
const nameOf = (series) => [series.kernel, series.conditions].filter(Boolean).join(", ");

function historyTraces(series, axis, { color, symbol, dash }) {
  const [seconds, ulp] = [numbers(series.seconds), numbers(series.ulp)];
  const x = [...axis.keys()].filter((at) => seconds[at] > 0 || ulp[at] >= 0);
  const describe = (at, ...more) =>
    asLines(
      nameOf(series),
      axis[at].join(" ").slice(0, 80),
      seconds[at] > 0 && formatSeconds(seconds[at]),
      ulp[at] >= 0 && `${ulp[at]} ULP, ${series.misrounded[at] ?? "?"} misrounded`,
      ...more,
    );
  const shared = { legendgroup: nameOf(series), name: asLabel(nameOf(series)), hoverinfo: "text" };
  const hovertext = x.map((at) => describe(at));
  const marker = { color, symbol, size: 7, maxdisplayed: x.length > 40 ? 12 : 0 };
  const line = { ...shared, x, hovertext, marker, mode: "lines+markers" };
  const traces = [
    { ...line, y: x.map((at) => seconds[at]), line: { color, dash, width: 1.5 } },
    {
      ...line,
      y: x.map((at) => heightOf(ulp[at])),
      line: { color, dash, width: 1.5, shape: "hv" },
      yaxis: "y2",
      showlegend: false,
    },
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
      mode: "markers",
      showlegend: false,
      hovertext: [describe(step.after, step.text)],
      marker: { color, symbol: MARKS[step.effect], size: 15, line: { color: ink(), width: 1.5 } },
    });
  }
  return traces;
}

function showHistory(shown, axis) {
  byId("history").hidden = axis.length < 2;
  if (axis.length < 2) return;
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
  const every = Math.ceil(axis.length / Math.max(box.clientWidth / 110, 2));
  const tickvals = [...axis.keys()].filter((at) => (axis.length - 1 - at) % every === 0);
  const line = { color: GRID, width: 3 };
  draw(box, traces, {
    xaxis: { tickvals, ticktext: tickvals.map((at) => asLabel(axis[at][0])), anchor: "y2", showgrid: false },
    yaxis: { ...timeAxis(shown.flatMap((series) => series.seconds), "time per call"), domain: [0.42, 1] },
    yaxis2: { ...errorAxis(shown.flatMap((series) => numbers(series.ulp))), domain: [0, 0.36] },
    shapes: [...new Set(steps.map((step) => step.after))].map((x) => (
      { type: "line", yref: "paper", y0: 0, y1: 1, x0: x, x1: x, line, layer: "below" }
    )),
    showlegend: true,
  });
  const items = steps.sort((a, b) => b.after - a.after).map((step) => {
    const [name, , subject] = axis[step.after];
    return element(
      "li",
      {},
      element("span", { className: step.effect }, step.text),
      element("span", {}, nameOf(step.series)),
      element("span", {}, element("code", {}, name), ` ${subject}`),
    );
  });
  byId("history-steps").replaceChildren(...items);
}

function showLatest(shown, chosen) {
  const rows = shown.flatMap((series) => {
    const href = addressOf({ case: series.case, kernel: series.kernel });
    const isInexact = series.misrounded[series.at] > 0;
    const row = element(
      "tr",
      { className: series.problem ? "worse" : "" },
      element("td", { className: "text" }, element("a", { href }, series.kernel)),
      element("td", { className: "text" }, series.conditions),
      ...series.cells.map((text, i) => element("td", { className: i > 3 && isInexact ? "inexact" : "" }, text)),
    );
    if (series === chosen) row.setAttribute("aria-current", "true");
    const results = Object.entries(series.results).map(([name, cells]) =>
      element(
        "tr",
        { className: "faint result" },
        ...["", `result ${name}`].map((text) => element("td", { className: "text" }, text)),
        ...cells.map((text) => element("td", {}, text)),
      ),
    );
    return [row, ...results];
  });
  const isSweep = shown.some((series) => series.sweep);
  byId("timing-note").hidden = isSweep;
  byId("latest-table").className = isSweep ? "untimed" : "";
  byId("latest").replaceChildren(...rows);
}

function drawMap(where) {
  const last = Math.max(DATA.roundedBins, ...where.map.flat());
  const every = Math.ceil((last + 1) / 6);
  const tickvals = [...DATA.bins.keys()].filter((bin) => bin <= last && (last - bin) % every === 0);
  const heatmap = {
    type: "heatmap",
    z: where.map,
    zmin: 0,
    zmax: last,
    colorscale: "Cividis",
    hovertext: where.map.map((row) => row.map((bin) => asLabel(`${DATA.bins[bin]} ULP`))),
    hoverinfo: "text",
    colorbar: { tickvals, ticktext: tickvals.map((bin) => asLabel(DATA.bins[bin])), thickness: 12 },
  };
  byId("map-title").textContent = `Worst error over the ${where.map_of} result`;
  const yaxis = { visible: false, autorange: "reversed", scaleanchor: "x", constrain: "domain" };
  draw(byId("map"), [heatmap], { xaxis: { visible: false, constrain: "domain" }, yaxis });
}

function showWhere(series) {
  const { where, sweep } = series;
  const absent = series.reason ?? "This result has no detail. `lowp explain` measures it.";
  const varies = series.varies && "Its bits vary from call to call, and this is the worst call.";
  byId("where-title").textContent = `Where the error is: ${nameOf(series)}`;
  byId("where-note").textContent = series.problem || (where || sweep ? varies || "" : absent);
  byId("where-note").className = series.problem ? "worse" : "faint";
  byId("where").hidden = !where;
  const facts = (where ?? sweep)?.worst ?? [];
  byId("worst").replaceChildren(...facts.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
  if (!where) return;
  byId("snippet").textContent = where.snippet;
  byId("map-box").hidden = !where.map;
  const bins = [...where.histogram.keys()];
  const bars = {
    type: "bar",
    x: bins.map((bin) => asLabel(DATA.bins[bin])),
    y: where.histogram,
    marker: { color: bins.map((bin) => COLOURS[bin < DATA.roundedBins ? 0 : 2]) },
    hoverinfo: "x+y",
  };
  draw(byId("histogram"), [bars], {
    xaxis: { type: "category", title: { text: "error in ULPs" } },
    yaxis: { type: "log", dtick: 1, range: [-0.3, Math.log10(Math.max(...where.histogram)) + 0.2] },
  });
  if (where.map) drawMap(where);
}

function showFront(rivals) {
  const points = rivals.map((series) => ({
    kernel: series.kernel,
    speed: series.seconds[series.at],
    ulp: numbers(series.ulp)[series.at],
    front: series.front,
    text: asLines(series.kernel, `${series.cells[0]}, ${series.cells[4]} ULP`),
    address: addressOf({ kernel: series.kernel }),
  }));
  const known = points.filter((point) => point.speed > 0 && point.ulp >= 0);
  byId("front").hidden = known.length < 2;
  byId("front-title").textContent = `Speed against error: ${rivals[0].conditions}`;
  if (known.length > 1) drawScatter(byId("front-plot"), known, { joined: true });
}

async function showCase(root, state) {
  const row = all(root, "tr[data-file]").find((one) => one.dataset.case === state.case);
  const address = location.hash;
  let data;
  try {
    if (!row) throw new Error("This machine has no results for this case.");
    data = await loadCase(row.dataset.file);
  } catch (error) {
    data = { title: error.message };
  }
  if (address !== location.hash) return;
  byId("case-id").textContent = state.case;
  byId("case-title").textContent = data.title;
  byId("case-body").hidden = !data.series;
  if (!data.series) return;
  const rivals = data.series.filter((series) => series.case === state.case);
  const wanted = (series) => series.backend === state.backend;
  const shown = rivals.some(wanted) ? data.series.filter(wanted) : data.series;
  const own = rivals.filter((series) => shown.includes(series));
  const errorOf = (series) => (series.problem ? Infinity : numbers(series.ulp)[series.at] || 0);
  const worst = own.reduce((a, b) => (errorOf(b) > errorOf(a) ? b : a));
  const chosen = own.find((series) => series.kernel === state.kernel) ?? worst;
  showHistory(shown, DATA.axes[root.dataset.machine]);
  showSweep(own);
  showLatest(shown, chosen);
  showWhere(chosen);
  showFront(rivals);
}

