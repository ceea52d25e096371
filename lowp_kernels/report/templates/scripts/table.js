// Show the views of cases and of sweeps: a page of a table, with a row for each kernel on each case.
// A result has its figures as numbers, and under `texts` as report/figures.py words them.
const CASES_IN_A_PAGE = 25;

// The kernels that speed-ups are over. A baseline alone with its own 1.00× has nothing to show.
const baselinesOf = (results) => distinct(results.filter((x) => x.baseline && x.baseline !== x.kernel).map((x) => x.baseline));
const speedupHeading = (baselines) => (baselines.length === 1 ? `vs ${baselines[0]}` : "speed-up");

// Return the content of a result's cell in a column, for this table and for those of a case's page.
function cellOf({ texts, baseline, tone, best }, column, baselines) {
  const text = texts[column] ?? "";
  if (column === "seconds") return [best ? "★ " : "", text, small(texts.olderRun)];
  if (column === "speedup") return [text, small(text && baselines.length > 1 && `vs ${baseline}`)];
  if (column === "error") return [element("span", { className: tone }, text), small(texts.verdict)];
  return [text];
}

// Group the entries by case. A kernel that lacks a case is listed only if no other one is.
function byCase(entries) {
  return [...Map.groupBy(entries, (entry) => entry.about).values()].map((group) =>
    (group.every((entry) => entry.isAbsent) ? group : group.filter((entry) => !entry.isAbsent)));
}

// `sort` is a column, with a minus before it for the largest first, and perhaps a kernel after it.
function readSort(sort = "") {
  const [, minus, column, kernel = ""] = sort.match(/^(-?)(\S*)(?: (.*))?/s);
  return { sign: minus ? -1 : 1, column, kernel };
}
const sortOf = ({ sign, column, kernel }) => `${sign < 0 ? "-" : ""}${column} ${kernel}`.trim();

// Order the cases by one kernel's figure, or else by whichever of their kernels comes first.
function sorted(groups, { sign, column, kernel }) {
  if (column === "case") return groups.toSorted((a, b) => sign * byName(a[0].about.id, b[0].about.id));
  const keyOf = (group) => {
    const known = group.filter((entry) => (!kernel || entry.kernel === kernel) && entry[column] >= 0);
    return known.length ? Math.min(...known.map((entry) => sign * entry[column])) : NaN;
  };
  const keyed = groups.map((group) => ({ group, key: keyOf(group) }));
  return keyed.sort((a, b) => isNaN(a.key) - isNaN(b.key) || a.key - b.key || 0).map(({ group }) => group);
}

const entriesIn = (view, machine) => entriesOf(machine).filter((entry) => view !== "sweeps" || entry.about.isSweep);
const listedCases = (view, machine, state) => sorted(byCase(matching(entriesIn(view, machine), state)), readSort(state.sort));

function pageWith(id, view, machine, state) {
  const index = listedCases(view, machine, state).findIndex((group) => group[0].about.id === id);
  return index < CASES_IN_A_PAGE ? "" : 1 + Math.floor(index / CASES_IN_A_PAGE);
}

function rowsOfCase(group, columns, baselines) {
  const { id, what, size, conditions } = group[0].about;
  const rows = group.map((entry) => {
    const row = element("tr", {}, ...columns.map((column) => {
      const content = column === "kernel" ? [link({ ...LEAVE, case: id, kernel: entry.kernel }, kernelName(entry.kernel))] : cellOf(entry, column, baselines);
      return element("td", { className: column }, ...content);
    }));
    row.dataset.kernel = entry.kernel;
    return row;
  });
  const name = link({ ...LEAVE, case: id }, element("b", {}, what), ` ${size}`);
  rows[0].prepend(element("th", { className: "case", scope: "rowgroup", rowSpan: rows.length }, name, small(conditions)));
  const body = element("tbody", {}, ...rows);
  body.dataset.place = id;
  return body;
}

// Show the headings of the columns that have something in them, and return their names.
function showHeadings(entries, machine, baselines, sort) {
  const isUsed = (column) => ({ case: true, kernel: machine.namesKernels, speedup: baselines.length })[column] ??
    entries.some((entry) => entry.texts[column]);
  const headings = all(byId("cases"), "thead th");
  for (const heading of headings) {
    const column = heading.className;
    heading.hidden = !isUsed(column);
    heading.ariaSort = column !== sort.column ? null : sort.sign > 0 ? "ascending" : "descending";
    const sign = column === sort.column ? -sort.sign : 1;
    const button = heading.querySelector("button");
    if (button) button.onclick = () => go(addressOf({ sort: sortOf({ ...sort, column, sign }), page: "" }));
  }
  byId("cases").querySelector(".speedup button").textContent = speedupHeading(baselines);
  return headings.filter((heading) => !heading.hidden).map((heading) => heading.className).slice(1);
}

// Let the reader choose whose figure orders the cases.
function showSortedKernel(entries, sort) {
  const select = document.querySelector("[name=sort]");
  const kernels = distinct(entries.map((entry) => entry.kernel));
  select.parentNode.hidden = kernels.length < 2 || ["", "case"].includes(sort.column);
  select.replaceChildren(...["", ...kernels].map((kernel) => new Option(kernel || "any backend", sortOf({ ...sort, kernel }))));
  select.value = sortOf(sort);
}

function showPager(page, pages) {
  const to = (number, text) => (number >= 1 && number <= pages ? link({ page: number > 1 && number }, text) : element("span", {}));
  byId("pager").hidden = pages < 2;
  byId("pager").replaceChildren(to(page - 1, "← Previous"), `Page ${page} of ${pages}`, to(page + 1, "Next →"));
}

function showTable(view, machine, state) {
  const groups = listedCases(view, machine, state);
  const pages = Math.ceil(groups.length / CASES_IN_A_PAGE);
  const page = Math.max(Math.min(Math.floor(state.page) || 1, pages), 1);
  const first = (page - 1) * CASES_IN_A_PAGE;
  const shown = groups.slice(first, first + CASES_IN_A_PAGE);
  const [entries, sort] = [groups.flat(), readSort(state.sort)];
  const baselines = baselinesOf(entries);
  const columns = showHeadings(entries, machine, baselines, sort);
  const table = byId("cases");
  for (const body of [...table.tBodies]) body.remove();
  table.append(...shown.map((group) => rowsOfCase(group, columns, baselines)));
  table.hidden = !groups.length;
  table.classList.toggle("timed", columns.includes("seconds"));
  for (const note of all(byId("table"), "[data-column]")) note.hidden = !columns.includes(note.dataset.column);
  const total = distinct(entriesIn(view, machine).map((entry) => entry.about)).length;
  const range = pages > 1 ? ` These are ${formatCount(first + 1)} to ${formatCount(first + shown.length)}.` : "";
  const share = groups.length < total ? `${formatCount(groups.length)} of ` : "";
  byId("shown").textContent = `${share}${counted(total, view === "sweeps" ? "sweep" : "case")}.${range}`;
  byId("table-title").textContent = view === "sweeps" ? "Sweeps" : "Cases";
  byId("about-sweeps").hidden = view !== "sweeps";
  showSortedKernel(entries, sort);
  showPager(page, pages);
  showFilters(byId("table").querySelector(".for-filters"), entriesIn(view, machine), state);
}
