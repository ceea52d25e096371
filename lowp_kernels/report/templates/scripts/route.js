// Show the screen that the address names, and turn the reader's clicks and typing into addresses.
const TITLE = document.title;
const tabs = all(document, "[data-tab]");
const tabOf = (view) => tabs.find((tab) => tab.dataset.tab === view);
// A link with data-keep adds its part of the address to the current filters.
const keptLinks = all(document, "a[data-keep]").map((one) => [one, readState(one.hash)]);
// Each <details>, and whether it starts open. The address lists in `toggled` those that now differ.
const folds = all(document, "details[data-name]").map((one) => [one, one.open]);

// For each view, the id of its section and the function that fills it.
const VIEWS = {
  summary: ["summary", showSummary],
  cases: ["table", (machine, state) => showTable("cases", machine, state)],
  plots: ["plots", showPlots],
  sweeps: ["table", (machine, state) => showTable("sweeps", machine, state)],
  checks: ["checks", showCheckPictures],
};

// An address with a case and no view, as a reader may type, has the view that lists that case.
function viewOf(state) {
  if (tabOf(state.view)) return state.view;
  const about = state.case && DATA.machines.flatMap((machine) => machine.cases).find((one) => one.id === state.case);
  return about ? (about.isSweep ? "sweeps" : "cases") : tabs[0].dataset.tab;
}

// If the address names no machine, take the first that has something to show.
function machineOf(state, view) {
  const hasIt = (one) => (state.case ? one.cases.some((about) => about.id === state.case) : one.views.includes(view));
  return DATA.machines.find((one) => one.name === state.machine) ?? DATA.machines.find(hasIt) ?? DATA.machines[0];
}

// Say which machines have a view that this one lacks.
function showElsewhere(view) {
  const machines = DATA.machines.filter((machine) => machine.views.includes(view));
  const items = machines.map(({ name }) => element("li", {}, link({ machine: name }, name)));
  byId("elsewhere").querySelector("h2").textContent = `This machine has no ${view}`;
  byId("elsewhere").querySelector("ul").replaceChildren(...items);
}

let renderings = 0;
let isRendering = false;

// Make the page match the address. Returns false if the reader moved on before that was done.
async function render() {
  const turn = ++renderings;
  const isStale = () => turn !== renderings;
  const state = readState();
  const view = viewOf(state);
  const machine = machineOf(state, view);
  const isHere = view === "checks" || machine.views.includes(view);
  const section = state.case && machine ? "case" : isHere ? VIEWS[view][0] : "elsewhere";
  for (const one of all(document, "main > section")) one.hidden = one.id !== section;
  for (const tab of tabs) tab.ariaCurrent = tab.dataset.tab === view ? "page" : null;
  const toggled = namesIn(state.toggled);
  for (const [details, wasOpen] of folds) details.open = wasOpen !== toggled.has(details.dataset.name);
  for (const [anchor, changes] of keptLinks) anchor.href = addressOf({ ...LEAVE, page: "", ...changes });
  document.querySelector("[name=machine]").value = machine?.name;
  const filters = FILTERS.filter((key) => state[key]).map((key) => (key === "threads" ? `threads=${state[key]}` : state[key]));
  let name = [tabOf(view).textContent, ...filters].join(", ");
  isRendering = true;
  if (section === "case") name = await showCase(view, machine, state, isStale);
  else if (isHere) VIEWS[view][1](machine, state);
  else showElsewhere(view);
  if (isStale()) return false;
  isRendering = false;
  fitTables();
  document.title = [name, state.machine, TITLE].filter(Boolean).join(" · ");
  return true;
}

// Scroll to what is new after a move from `old` to `next`, and put the focus there.
function turnTo(old, next) {
  const changed = (...keys) => keys.some((key) => old[key] !== next[key]);
  const isNewScreen = viewOf(old) !== viewOf(next) || changed("case") || (next.step && changed("step"));
  const isNewPage = changed("page") && !changed("sort", ...FILTERS);
  if (next.at || isNewScreen || isNewPage) {
    const place = scrollToPlace(next);
    focusOn(place?.querySelector(CONTROLS) ?? visible("main h2")[0]);
  } else if (changed("kernel", "step")) {
    scrollToPlace({ at: "error" });
    focusOn(byId("where-title"));
  } else if (changed("sort") && byId("cases").getBoundingClientRect().top < 0) {
    scrollToPlace({ at: "rows" });
  }
}

async function go(address, { replace = false } = {}) {
  const old = readState();
  if (!isRendering) keepPlace();
  // Links are made anew with each screen, so one that keeps the screen hands on the focus by number.
  const { state } = history;
  history[replace || address === addressOf({}) ? "replaceState" : "pushState"](state, "", address);
  if (!(await render())) return;
  if (document.activeElement === document.body) restoreFocus();
  turnTo(old, readState(address));
  keepPlace();
}

// Show the page after it is loaded, or after the browser's Back or Forward.
async function arrive() {
  const state = readState();
  if (!(await render())) return;
  scrollToPlace(state);
  restoreFocus();
}

document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a[href^='#']");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  focusOn(anchor); // Safari gives no focus to a link that is clicked.
  go(anchor.getAttribute("href"));
});
document.addEventListener("input", ({ target }) => {
  // Typing would otherwise leave a step in the browser's history for every letter.
  const replace = target.name === "text" && Boolean(readState().text);
  go(addressOf({ [target.name]: target.value, page: "" }), { replace });
});
for (const [details, wasOpen] of folds) {
  details.addEventListener("toggle", () => {
    const { toggled } = readState();
    if (namesIn(toggled).has(details.dataset.name) === (details.open !== wasOpen)) return;
    go(addressOf({ toggled: withToggled(toggled, details.dataset.name) }), { replace: true });
  });
}
// Browsers limit how often history may be rewritten, so the place is kept once scrolling rests.
let resting;
document.addEventListener("scroll", () => {
  clearTimeout(resting);
  resting = setTimeout(() => isRendering || keepPlace(), 150);
});
// A phone's height changes as its address bar slides away, which calls for no new layout.
let renderedWidth = innerWidth;
addEventListener("resize", () => {
  if (renderedWidth !== innerWidth) render();
  renderedWidth = innerWidth;
});
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("clear").onclick = () => go(addressOf(Object.fromEntries([...FILTERS, "page"].map((key) => [key, ""]))));
all(document, ".command").forEach(addCopyButton);
history.scrollRestoration = "manual";
addEventListener("popstate", arrive);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
arrive();
