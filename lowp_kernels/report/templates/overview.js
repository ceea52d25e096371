const COMMITS_SHOWN = 6;

const figureOf = (cell, name) => (cell?.dataset[name] === "inf" ? Infinity : Number(cell?.dataset[name]));
const cellsOf = (row, state) =>
  all(row, "td[data-backend]").filter((cell) => !state.backend || cell.dataset.backend === state.backend);

function fits({ dataset }, state) {
  const words = (state.text ?? "").toLowerCase().split(/\s+/);
  return (
    [...FACETS, "backend"].every((key) => !state[key] || (dataset[key] ?? state[key]) === state[key]) &&
    words.every((word) => dataset.case.toLowerCase().includes(word))
  );
}

function filterChanges(section, state) {
  const items = all(section, "li");
  for (const item of items) item.hidden = !fits(item, state);
  section.querySelector(".none").hidden = items.some((item) => !item.hidden);
  const more = section.querySelector(".more");
  let commits = 0;
  for (const group of all(section, "details")) {
    const count = all(group, "li:not([hidden])").length;
    group.querySelector(".count").textContent = count === 1 ? "1 result" : `${count} results`;
    group.hidden = !count || (++commits > COMMITS_SHOWN && !section.dataset.whole);
  }
  if (more) {
    more.hidden = commits <= COMMITS_SHOWN || Boolean(section.dataset.whole);
    more.textContent = `Show ${commits - COMMITS_SHOWN} more`;
    more.onclick = () => {
      section.dataset.whole = "yes";
      filterChanges(section, state);
    };
  }
}

// `sort` is "case", or a figure and a kernel. A leading minus reverses it.
function sortRows(table, sort) {
  const rows = (table.firstOrder ??= [...table.tBodies[0].rows]);
  const [sign, key] = sort.startsWith("-") ? [-1, sort.slice(1)] : [1, sort];
  const [figure, kernel] = key.split(/ (.*)/s);
  const keyed = rows.map((row) => {
    const cell = all(row, "td[data-ulp]").find((one) => one.dataset.kernel === kernel);
    return { row, value: figureOf(cell, figure) };
  });
  const names = new Intl.Collator("en", { numeric: true });
  if (key === "case") keyed.sort((a, b) => sign * names.compare(a.row.dataset.case, b.row.dataset.case));
  else keyed.sort((a, b) => isNaN(a.value) - isNaN(b.value) || sign * (a.value - b.value) || 0);
  if (sort !== (table.sortedBy ?? "")) table.tBodies[0].append(...keyed.map(({ row }) => row));
  table.sortedBy = sort;
  for (const heading of all(table, "[aria-sort]")) heading.removeAttribute("aria-sort");
  for (const button of all(table, "[data-sort]")) {
    const own = button.dataset.sort;
    button.className = own !== key ? "" : sign > 0 ? "ascending" : "descending";
    if (button.className) button.closest("th").setAttribute("aria-sort", button.className);
    button.onclick = () => (location.hash = addressOf({ sort: sort === own ? `-${own}` : own }));
  }
}

function filterTable(table, state) {
  const rows = [...table.tBodies[0].rows];
  const kernels = new Set();
  for (const row of rows) {
    const cells = fits(row, state) ? cellsOf(row, state) : [];
    row.hidden = !cells.length;
    for (const cell of cells) kernels.add(cell.dataset.kernel);
  }
  for (const cell of all(table, "[data-kernel]")) cell.hidden = !kernels.has(cell.dataset.kernel);
  const shown = rows.filter((row) => !row.hidden);
  table.closest("section").querySelector(".shown").textContent =
    `Showing ${shown.length} of ${rows.length} cases.`;
  return shown;
}

function plotRows(box, rows, state) {
  const cells = rows.flatMap((row) => cellsOf(row, state));
  const relative = cells.some((cell) => figureOf(cell, "speedup") > 0);
  const points = cells.map((cell) => {
    const { kernel } = cell.dataset;
    const id = cell.parentNode.dataset.case;
    const [ulp, seconds] = [figureOf(cell, "ulp"), figureOf(cell, "seconds")];
    return {
      kernel,
      ulp,
      speed: relative ? figureOf(cell, "speedup") : seconds,
      front: "front" in cell.dataset,
      text: asLines(kernel, id, `${formatSeconds(seconds)}, ${Number(ulp.toPrecision(4))} ULP`),
      address: addressOf({ case: id, kernel }),
    };
  });
  const known = points.filter((point) => point.speed > 0 && point.ulp >= 0);
  box.closest("section").hidden = !known.length;
  if (known.length) drawScatter(box, known, { relative, joined: rows.length === 1 });
}

function showOverview(root, state) {
  for (const section of all(root, ".changes, .failing")) filterChanges(section, state);
  const table = root.querySelector(".backends");
  sortRows(table, state.sort ?? "");
  plotRows(root.querySelector(".scatter"), filterTable(table, state), state);
}

