// Fill in a case's page. Its file in cases/ has a *series* for each kernel, layout and thread count:
// the time, error and memory at each commit or run, and the `latest` record. The *rivals* are the
// series of the case that was asked for, and the *variants* those of other threads and layouts.
const caseFiles = new Map(); // By name, the callback that a file's script calls with its data.
const loadedCases = new Map();
async function loadCase(name) {
  caseFiles.set(name, ({ series }) => loadedCases.set(name, series));
  await loadScript(`cases/${name}.js`);
  return loadedCases.get(name);
}

const COLUMNS = {
  seconds: "time",
  spread: "95%",
  speedup: "speed-up",
  bandwidth: "% of bandwidth",
  memory: "peak memory",
  error: "error",
  ulp: "max ULP",
  misrounded: "misrounded",
  rms: "RMS ULP",
  bias: "bias",
};

// Make a table of latest records, with only the columns that have something in them. Under a record
// comes a line for each of the op's results, if it has several.
function resultsTable(allSeries, chosen, heading, nameOf) {
  const baselines = baselinesOf(allSeries.map((series) => series.latest));
  const isUsed = (column) => (column === "speedup" ? baselines.length : allSeries.some((series) => series.latest.texts[column]));
  const columns = Object.keys(COLUMNS).filter(isUsed);
  const lines = allSeries.flatMap((series) => [
    { series, name: link({ case: series.case, kernel: series.latest.kernel, step: "" }, ...nameOf(series)), record: series.latest },
    ...series.latest.results.map((result) => ({ name: result.name, record: result })),
  ]);
  const table = makeTable(
    [heading, ...columns.map((column) => (column === "speedup" ? speedupHeading(baselines) : COLUMNS[column]))],
    lines.map(({ name, record }) => [name, ...columns.map((column) => cellOf(record, column, baselines))]),
  );
  lines.forEach(({ series }, i) => {
    const row = table.tBodies[0].rows[i];
    if (!series) row.className = "faint result";
    else if (series === chosen && allSeries.length > 1) row.ariaCurrent = "true";
  });
  return { table, columns };
}

function showLatest(rivals, chosen, isHistory) {
  const { table, columns } = resultsTable(rivals, chosen, "backend", (series) => [kernelName(series.latest.kernel)]);
  byId("latest").querySelector("h3").textContent = isHistory ? "Latest" : "Results";
  byId("latest").querySelector("div").replaceChildren(table);
  for (const note of all(byId("latest"), "[data-column]")) note.hidden = !columns.includes(note.dataset.column);
  byId("choose").hidden = rivals.length < 2;
}

function showVariants(variants, name) {
  byId("variants").hidden = variants.length < 2;
  byId("variants").querySelector("h3").textContent = `By threads and layout${name && `: ${name}`}`;
  const current = variants.find((series) => series.case === readState().case);
  const { table } = resultsTable(variants, current, "run with", (series) => [series.configuration]);
  byId("variants").querySelector("div").replaceChildren(table);
}

// Plot the kernels of one case by time and error, with a line through the best trade-offs.
function showFront(about) {
  const entries = about.results.filter((result) => result.seconds > 0 && result.ulp >= 0).map((result) => ({ ...result, about }));
  byId("front").hidden = entries.length < 2;
  if (byId("front").hidden) return;
  const measure = bestMeasure(entries);
  const front = [];
  for (const entry of entries.toSorted((a, b) => a.seconds - b.seconds)) {
    if (!front.length || entry[measure] < front.at(-1)[measure]) front.push(entry);
  }
  const line = {
    showlegend: false,
    mode: "lines",
    hoverinfo: "skip",
    x: front.map((entry) => entry.seconds),
    y: front.map((entry) => heightOf(entry[measure])),
    line: { color: ink(), width: 1, shape: "hv" },
  };
  drawScatter(byId("front-plot"), entries, measure, { under: [line] });
}

// The way back leads to the case's own row, on whichever page of the table has it.
function showWayBack(view, machine, state) {
  const place = ["cases", "sweeps"].includes(view) ? { at: state.case, page: pageWith(state.case, view, machine, state) } : {};
  byId("back").href = addressOf({ ...LEAVE, view, ...place });
  byId("back").textContent = `← ${tabOf(view).textContent}`;
}

// Show the case that the address names, and return a title for the browser's tab.
async function showCase(view, machine, state, isStale) {
  const about = machine.cases.find((one) => one.id === state.case);
  let [allSeries, title] = [null, "This machine has no results for this case."];
  try {
    if (about) [allSeries, title] = [await loadCase(about.file), `${about.what} ${about.size}`.trim()];
  } catch (error) {
    title = error.message;
  }
  if (isStale()) return;
  showWayBack(view, machine, state);
  byId("case-title").replaceChildren(title, small(allSeries && about.conditions));
  byId("case-id").textContent = state.case;
  byId("case-body").hidden = !allSeries;
  if (!allSeries) return title;
  const rivals = allSeries.filter((series) => series.case === state.case);
  const errorOf = (series) => series.latest.error ?? -1;
  const chosen = rivals.find((series) => series.latest.kernel === state.kernel) ??
    rivals.find((series) => series.latest.backend === state.backend) ??
    rivals.reduce((a, b) => (errorOf(b) > errorOf(a) ? b : a));
  const variants = allSeries.filter((series) => series.latest.kernel === chosen.latest.kernel);
  const name = machine.namesKernels ? chosen.latest.kernel : "";
  showHistory(rivals, variants, machine, state);
  showSweep(rivals, chosen);
  showLatest(rivals, chosen, !byId("history").hidden);
  showWhere(chosen, name, machine.points, state.step);
  showVariants(variants, name);
  showFront(about);
  return [title, about.conditions, name, state.step && `at ${state.step}`].filter(Boolean).join(" · ");
}
