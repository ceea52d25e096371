// Filter, sort and plot the overview, by the data attributes that the templates gave its rows.
// `state` is the filters and the order, from the page's address, and `go` moves to another address.
// A row is a case, and a cell is one kernel's result. `FACETS` are the parts of a case's id that rows can be
// filtered by, and `DATA.formats` maps a format's other spellings to its name.
const COMMITS_SHOWN = 6;

const figureOf = (cell, name) => (cell?.dataset[name] === "inf" ? Infinity : Number(cell?.dataset[name]));
const cellsOf = (row, state) =>
  all(row, "td[data-backend]").filter((cell) => !state.backend || cell.dataset.backend === state.backend);

// Normalise text for searching, so that 3x5 finds 3×5, and channels_last finds channels-last.
const folded = (text) => text.toLowerCase().replaceAll("×", "x").replaceAll("_", "-").replace(/→|->/g, ">");

// Return the text that a search looks in: a row's cells, its id, and the headings that it stands under.
function wordsOf(item) {
  const texts = [...item.children].map((cell) => `${cell.textContent} ${(cell.dataset.backend && cell.dataset.kernel) ?? ""}`);
  return folded([item.dataset.case, ...texts, item.closest("details")?.firstElementChild.textContent].join(" "));
}

function passesFilters(item, state) {
  const words = folded(state.text ?? "").split(/\s+/).filter(Boolean);
  const spellings = (word) => (Object.hasOwn(DATA.formats, word) ? [word, folded(DATA.formats[word])] : [word]);
  return (
    [...FACETS, "backend"].every((key) => !state[key] || (item.dataset[key] ?? state[key]) === state[key]) &&
    words.every((word) => spellings(word).some((one) => (item.words ??= wordsOf(item)).includes(one)))
  );
}

// Filter a list of changed or failing results, grouped by commit. Show COMMITS_SHOWN groups, unless asked for all.
function filterChanges(section, state) {
  const items = all(section, "li");
  for (const item of items) item.hidden = !passesFilters(item, state);
  section.querySelector(".none").hidden = items.some((item) => !item.hidden);
  const more = section.querySelector(".more");
  const key = `all-${section.dataset.effect}`;
  let commits = 0;
  for (const group of all(section, "details")) {
    const count = all(group, "li:not([hidden])").length;
    group.querySelector(".count").textContent = count === 1 ? "1 result" : `${count} results`;
    group.hidden = !count || (++commits > COMMITS_SHOWN && !state[key]);
  }
  if (more) {
    more.hidden = commits <= COMMITS_SHOWN;
    more.textContent = state[key] ? "Show fewer" : `Show ${commits - COMMITS_SHOWN} more`;
    more.onclick = () => go(addressOf({ [key]: state[key] ? "" : "yes" }));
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
  if (sort !== (table.sortedBy ?? "")) {
    table.tBodies[0].append(...keyed.map(({ row }) => row));
    table.parentNode.scrollTop = 0;
  }
  table.sortedBy = table.closest("section").querySelector("[name=sort]").value = sort;
  for (const heading of all(table, "[aria-sort]")) heading.removeAttribute("aria-sort");
  for (const button of all(table, "[data-sort]")) {
    const buttonKey = button.dataset.sort;
    button.className = buttonKey !== key ? "" : sign > 0 ? "ascending" : "descending";
    if (button.className) button.closest("th").setAttribute("aria-sort", button.className);
    button.onclick = () => go(addressOf({ sort: sort === buttonKey ? `-${buttonKey}` : buttonKey }));
  }
}

// A figure that the edge of the scrolling box cuts in two would read as another number, so its
// column is blurred. A cut of under 4 pixels is ignored, as is a column too wide ever to fit.
function blurCutColumns(table) {
  const box = table.parentNode;
  const left = table.querySelector(".pinned").getBoundingClientRect().right;
  const right = box.getBoundingClientRect().left + box.clientWidth;
  for (const heading of all(table, "thead .group")) {
    const column = heading.getBoundingClientRect();
    const isCut = [left, right].some((edge) => column.left < edge - 4 && edge + 4 < column.right) && column.width < right - left;
    if (isCut === Boolean(heading.isCut)) continue;
    heading.isCut = isCut;
    for (const cell of all(table, "td")) if (cell.dataset.kernel === heading.dataset.kernel) cell.classList.toggle("cut", isCut);
  }
}

function filterTable(table, state) {
  const rows = [...table.tBodies[0].rows];
  const kernels = new Set();
  for (const row of rows) {
    const cells = passesFilters(row, state) ? cellsOf(row, state) : [];
    row.hidden = !cells.length;
    for (const cell of cells) kernels.add(cell.dataset.kernel);
  }
  for (const cell of all(table, "[data-kernel]")) cell.hidden = !kernels.has(cell.dataset.kernel);
  const shown = rows.filter((row) => !row.hidden);
  table.closest("section").querySelector(".shown").textContent =
    `Cases shown: ${shown.length} of ${rows.length}.`;
  return shown;
}

function sayWhatIsLeftOut(note, points, relative, hasPeer) {
  const count = (chosen) => new Set(chosen.map((point) => point.id)).size;
  const cases = (n) => (n === 1 ? "1 case" : `${n} cases`);
  const lacking = relative ? count(points.filter((point) => point.seconds > 0 && !(point.speed > 0))) : 0;
  const untimed = count(points.filter((point) => !(point.seconds > 0)));
  const unknown = count(points.filter((point) => point.seconds > 0 && !(point.ulp >= 0)));
  note.replaceChildren(
    lacking ? `Not drawn: ${cases(lacking)} that ${DATA.peer} did not run. ` : "",
    untimed ? `Not drawn: ${cases(untimed)} with no time, as a sweep has none. ` : "",
    unknown ? `Not drawn: ${cases(unknown)} whose error is unknown. ` : "",
    !hasPeer ? "" : link({ x: relative ? "time" : "" }, relative ? "Draw every case by its time" : "Draw by speed-up"),
  );
}

// Plot error against speed. If `relative`, speed is the speed-up over the peer, and otherwise the
// time.
function plotRows(box, rows, state) {
  const cells = rows.flatMap((row) => cellsOf(row, state)).filter((cell) => "ulp" in cell.dataset);
  const hasPeer = cells.some((cell) => figureOf(cell, "speedup") > 0);
  const relative = hasPeer && state.x !== "time";
  const points = cells.map((cell) => {
    const { kernel } = cell.dataset;
    const id = cell.parentNode.dataset.case;
    const [ulp, seconds] = [figureOf(cell, "ulp"), figureOf(cell, "seconds")];
    return {
      id,
      kernel,
      ulp,
      seconds,
      speed: relative ? figureOf(cell, "speedup") : seconds,
      exact: figureOf(cell, "misrounded") === 0,
      text: asLines(kernel, id, `${formatSeconds(seconds)}, ${Number(ulp.toPrecision(4))} ULP`),
      address: addressOf({ ...NO_CASE, case: id, kernel }),
    };
  });
  const known = points.filter((point) => point.speed > 0 && point.ulp >= 0);
  box.closest("section").hidden = points.length < 2 || !known.length;
  sayWhatIsLeftOut(box.previousElementSibling, points, relative, hasPeer);
  if (known.length) drawScatter(box, known, { relative });
}

function showOverview(root, state) {
  for (const section of all(root, ".changes, .failing")) filterChanges(section, state);
  const table = root.querySelector(".backends");
  sortRows(table, state.sort ?? "");
  plotRows(root.querySelector(".scatter"), filterTable(table, state), state);
  table.parentNode.onscroll = window.onresize = () => blurCutColumns(table);
  requestAnimationFrame(window.onresize);
}

