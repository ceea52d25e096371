// Show the view that the address names, and turn the reader's clicks and typing into new addresses.
// The browser's history keeps how far the reader has scrolled. A `state` is the pairs after the #:
// the filters, `machine`, the `case`, `kernel` and `step` to show, and `at`, an id to scroll to.
const form = byId("filters");
const TITLE = document.title;
// A link with data-keep adds its part of the address to the current filters.
const keptLinks = all(document, "a[data-keep]").map((one) => [one, readState(one.hash)]);
// Each <details>, and whether it starts open. The address lists in `toggled` those that now differ.
const folds = all(document, "details[data-name]").map((one) => [one, one.open]);
const foldName = (details) => encodeURIComponent(details.dataset.name);
const toggledIn = (state) => new Set(state.toggled?.split(","));
let overviewScroll;

const scrollers = () => all(document, ".scroll").filter((box) => box.offsetParent);
const scrolled = () => ({ y: scrollY, boxes: scrollers().map((box) => [box.scrollLeft, box.scrollTop]) });
const keepScroll = () => history.replaceState(scrolled(), "");

function restoreScroll({ y, boxes }) {
  scrollers().forEach((box, i) => box.scrollTo(...(boxes[i] ?? [0, 0])));
  scrollTo(0, y);
}

// Make the page match the address: the machine, the filters, and the overview or one case.
async function render() {
  const state = readState();
  const roots = all(document, "[data-machine]");
  const root = roots.find((one) => one.dataset.machine === state.machine) ?? roots[0];
  for (const [details, wasOpen] of folds) details.open = wasOpen !== toggledIn(state).has(foldName(details));
  showCheckPictures();
  if (!root) return;
  for (const one of roots) one.hidden = one !== root;
  byId("overview").hidden = Boolean(state.case);
  byId("case").hidden = !state.case;
  const place = (state.case ? byId("case") : root).querySelector(".for-filters");
  if (form.parentNode !== place) place.append(form);
  for (const label of all(form, "[data-filter]")) {
    // A case's page has only the filter of backends, and only if it offers two besides "any".
    label.hidden = Boolean(state.case) && (label.dataset.filter !== "backend" || form.elements.backend.length < 3);
  }
  for (const key of FILTERS) form.elements[key].value = state[key] ?? "";
  document.querySelector("[name=machine]").value = root.dataset.machine;
  for (const [anchor, changes] of keptLinks) anchor.setAttribute("href", addressOf({ ...NO_CASE, ...changes }));
  let name = FILTERS.map((key) => state[key] && (key === "threads" ? `threads=${state[key]}` : state[key])).filter(Boolean).join(", ");
  if (state.case) name = await showCase(root, state);
  else showOverview(root, state);
  if (name !== undefined) document.title = [name, state.machine, TITLE].filter(Boolean).join(" · ");
}

// Go to an address, and scroll to whatever is new there.
async function go(address, { replace = false } = {}) {
  const [old, next] = [readState(), readState(address)];
  if (!old.case) overviewScroll = scrolled();
  keepScroll();
  if (replace || address === location.hash) history.replaceState(history.state, "", address);
  else history.pushState(null, "", address);
  await render();
  if (old.case && !next.case && overviewScroll) restoreScroll(overviewScroll);
  else if (!old.case !== !next.case || (next.step && next.step !== old.step)) {
    scrollTo(0, 0);
    byId("case-title").focus({ preventScroll: true });
  } else if (["case", "kernel", "step"].some((key) => old[key] !== next[key])) {
    // "where" is the section of a case's page that shows the chosen kernel's error.
    byId("where-title").focus({ preventScroll: true });
    byId("where").scrollIntoView();
  } else if (next.at) byId(next.at)?.scrollIntoView();
  keepScroll();
}

// Show the page after it is loaded, or after the browser's Back or Forward.
async function arrive() {
  const [kept, { at }] = [history.state, readState()];
  await render();
  if (kept) restoreScroll(kept);
  else if (at) byId(at)?.scrollIntoView();
  else scrollTo(0, 0);
}

document.addEventListener("click", (event) => {
  const address = event.target.closest("a[href^='#']")?.getAttribute("href");
  if (!address || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(address);
});
document.addEventListener("input", ({ target }) => {
  // Typing would otherwise leave a step in the browser's history for every letter.
  const replace = target.name === "text" && Boolean(readState().text);
  go(addressOf({ [target.name]: target.value }), { replace });
});
for (const [details, wasOpen] of folds) {
  details.addEventListener("toggle", () => {
    const toggled = toggledIn(readState());
    if (toggled.has(foldName(details)) === (details.open !== wasOpen)) return;
    toggled[details.open === wasOpen ? "delete" : "add"](foldName(details));
    go(addressOf({ toggled: [...toggled].join() }), { replace: true });
  });
}
// Browsers limit how often history may be rewritten, so the place is kept only once scrolling
// rests.
let resting;
document.addEventListener("scroll", () => {
  clearTimeout(resting);
  resting = setTimeout(keepScroll, 150);
}, { capture: true });
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").onclick = () => go(addressOf(Object.fromEntries(FILTERS.map((key) => [key, ""]))));
all(document, "table.cards").forEach(labelCells);
all(document, ".command").forEach(addCopyButton);
history.scrollRestoration = "manual";
addEventListener("popstate", arrive);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
arrive();
