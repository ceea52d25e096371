// Fill in a case's page. Its file in cases/ has a *series* for each kernel, layout and thread count:
// the time and error at each commit or run, and the latest record. `at` is that record's index.
// Its `conditions` name the layout and threads, and `front` says that no kernel beats it on both
// time and error. `state` is the parsed address: a case, and perhaps a backend, kernel and step.
const caseFiles = new Map(); // By name, the callback that a file's script calls with its data.
const cases = new Map();
async function loadCase(name) {
  caseFiles.set(name, (data) => cases.set(name, data));
  await loadScript(`cases/${name}.js`);
  return cases.get(name);
}

const nameOf = (series) => [series.kernel, series.conditions].filter(Boolean).join(", ");
const olderRunOf = (series) => series.olderRun && `, at ${series.olderRun}`;
const cellUnder = (heading, record) => record.cells[DATA.headings.indexOf(heading)];

// Fill the table of latest results, marking the `chosen` series. A sweep has no times to show.
function showLatest(shown, chosen, isHistory) {
  const isSweep = shown.some((series) => series.latest.sweep);
  const headings = ["backend", "run with", ...DATA.headings];
  const kept = (cells) => cells.filter((_, i) => !isSweep || ["backend", "max ULP", "misrounded"].includes(headings[i]));
  const lines = shown.flatMap((series) => {
    const name = link({ case: series.case, kernel: series.kernel, step: "" }, kernelName(series.kernel));
    const results = series.latest.results.map(([result, ...cells]) => ({ cells: [result, "", ...cells] }));
    return [{ series, cells: [name, series.conditions + olderRunOf(series), ...series.latest.cells] }, ...results];
  });
  const box = makeTable("Results", kept(headings), lines.map(({ cells }) => kept(cells)), isSweep ? 1 : 2);
  all(box, "tbody tr").forEach((row, i) => {
    const { series } = lines[i];
    row.className = !series ? "faint result" : series.latest.problem ? "worse" : "";
    if (series === chosen) row.setAttribute("aria-current", "true");
    if (!(series?.misrounded[series.at] > 0)) return;
    for (const cell of all(row, "[data-label='max ULP'], [data-label=misrounded]")) cell.className = "inexact";
  });
  byId("timing-note").hidden = isSweep;
  byId("latest").firstElementChild.textContent = isHistory ? "Latest" : "Results";
  byId("latest").lastElementChild.replaceChildren(box);
}

// Plot the kernels of one case by time and error, with a line through the best trade-offs.
function showFront(rivals) {
  const points = rivals.map((series) => ({
    kernel: series.kernel,
    speed: series.seconds[series.at],
    ulp: series.ulp[series.at],
    front: series.front,
    exact: series.exact,
    text: asLines(series.kernel, `${cellUnder("time", series.latest)}, ${cellUnder("max ULP", series.latest)} ULP`),
    address: addressOf({ kernel: series.kernel, step: "" }),
  }));
  const known = points.filter((point) => point.speed > 0 && point.ulp >= 0);
  byId("front").hidden = known.length < 2;
  byId("front-title").textContent = `Speed against error: ${rivals[0].conditions}`;
  if (known.length > 1) drawScatter(byId("front-plot"), known, { joined: true });
}

// Show the case that the address names, and return a title for the browser's tab.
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
  if (address !== location.hash) return; // The reader has moved on while the file loaded.
  byId("case-id").textContent = state.case;
  byId("case-title").textContent = data.title;
  byId("case-body").hidden = !data.series;
  if (!data.series) return data.title;
  // The file has all layouts and thread counts. The rivals are the kernels on just this case.
  const rivals = data.series.filter((series) => series.case === state.case);
  const wanted = (series) => series.backend === state.backend;
  const shown = rivals.some(wanted) ? data.series.filter(wanted) : data.series;
  const shownRivals = rivals.filter((series) => shown.includes(series));
  const errorOf = (series) => (series.latest.problem ? Infinity : series.ulp[series.at] || 0);
  const worst = shownRivals.reduce((a, b) => (errorOf(b) > errorOf(a) ? b : a));
  const chosen = shownRivals.find((series) => series.kernel === state.kernel) ?? worst;
  const axis = DATA.axes[root.dataset.machine];
  showHistory(shown, axis);
  showSweep(shownRivals, chosen);
  showLatest(shown, state.step ? null : chosen, !byId("history").hidden);
  showWhere(chosen, axis, state.step);
  showFront(rivals);
  return [data.title, nameOf(chosen), state.step && `at ${state.step}`].filter(Boolean).join(" · ");
}
