const form = byId("filters");
const keptLinks = all(document, "a[data-keep]").map((link) => [link, readState(link.hash)]);
let view = null;
let overviewScroll = 0;

function render() {
  const state = readState();
  const roots = all(document, "[data-machine]");
  const root = roots.find((one) => one.dataset.machine === state.machine) ?? roots[0];
  if (!root) return;
  const next = state.case ? "case" : "overview";
  if (view === "overview") overviewScroll = scrollY;
  for (const one of roots) one.hidden = one !== root;
  for (const id of ["overview", "case"]) byId(id).hidden = id !== next;
  for (const label of all(form, "[data-filter]")) {
    label.hidden = next === "case" && label.dataset.filter !== "backend";
  }
  for (const key of FILTERS) form.elements[key].value = state[key] ?? "";
  form.elements.machine.value = root.dataset.machine;
  for (const [link, own] of keptLinks) {
    link.setAttribute("href", addressOf({ case: "", kernel: "", ...own }));
  }
  if (state.case) showCase(root, state);
  else showOverview(root, state);
  if (view && view !== next) scrollTo(0, next === "case" ? 0 : overviewScroll);
  view = next;
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  // Typing would otherwise leave a step in the browser's history for every letter.
  const address = addressOf({ [target.name]: target.value });
  if (target.name === "text") location.replace(address);
  else location.hash = address;
});
byId("clear").onclick = () => {
  location.hash = addressOf(Object.fromEntries(FILTERS.map((key) => [key, ""])));
};
addEventListener("hashchange", render);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
render();
