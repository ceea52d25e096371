const caseFiles = new Map();
const cases = new Map();
async function loadCase(name) {
  caseFiles.set(name, (data) => cases.set(name, data));
  await loadScript(`cases/${name}.js`);
  return cases.get(name);
}

const numbers = (values) => values.map((value) => (value === null ? NaN : Number(value)));
const nameOf = (series) => [series.kernel, series.conditions].filter(Boolean).join(", ");

function showLatest(shown, chosen, isHistory) {
  const isSweep = shown.some((series) => series.latest.sweep);
  // A sweep has no time, and no figures of the whole result.
  const kept = (cells) => (isSweep ? [cells[0], ...cells.slice(6, 8)] : cells);
  const lines = shown.flatMap((series) => {
    const name = link({ case: series.case, kernel: series.kernel, step: "" }, kernelName(series.kernel));
    const conditions = series.conditions + (series.origin && `, at ${series.origin}`);
    const results = series.latest.results.map(([result, ...cells]) => ({ cells: [result, "", ...cells] }));
    return [{ series, cells: [name, conditions, ...series.latest.cells] }, ...results];
  });
  const headings = kept(["backend", "run with", ...DATA.headings]);
  const box = makeTable("Results", headings, lines.map(({ cells }) => kept(cells)), isSweep ? 1 : 2);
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

function showFront(rivals) {
  const points = rivals.map((series) => ({
    kernel: series.kernel,
    speed: series.seconds[series.at],
    ulp: numbers(series.ulp)[series.at],
    front: series.front,
    exact: series.exact,
    text: asLines(series.kernel, `${series.latest.cells[0]}, ${series.latest.cells[4]} ULP`),
    address: addressOf({ kernel: series.kernel, step: "" }),
  }));
  const known = points.filter((point) => point.speed > 0 && point.ulp >= 0);
  byId("front").hidden = known.length < 2;
  byId("front-title").textContent = `Speed against error: ${rivals[0].conditions}`;
  if (known.length > 1) drawScatter(byId("front-plot"), known, { joined: true });
}

// Returns the name of the view.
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
  if (!data.series) return data.title;
  const rivals = data.series.filter((series) => series.case === state.case);
  const wanted = (series) => series.backend === state.backend;
  const shown = rivals.some(wanted) ? data.series.filter(wanted) : data.series;
  const own = rivals.filter((series) => shown.includes(series));
  const errorOf = (series) => (series.latest.problem ? Infinity : numbers(series.ulp)[series.at] || 0);
  const worst = own.reduce((a, b) => (errorOf(b) > errorOf(a) ? b : a));
  const chosen = own.find((series) => series.kernel === state.kernel) ?? worst;
  const axis = DATA.axes[root.dataset.machine];
  showHistory(shown, axis);
  showSweep(own, chosen);
  showLatest(shown, state.step ? null : chosen, !byId("history").hidden);
  showWhere(chosen, axis, state.step);
  showFront(rivals);
  return [data.title, nameOf(chosen), state.step && `at ${state.step}`].filter(Boolean).join(" · ");
}

