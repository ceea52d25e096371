// Filter the summary's lists of failing, regressed and improved results, which changes.html wrote.
const COMMITS_SHOWN = 6;

function filterList(section, shown, state) {
  for (const item of all(section, "li")) item.hidden = !shown.has(item);
  section.querySelector(".none").hidden = Boolean(section.querySelector("li:not([hidden])"));
  const key = `all-${section.dataset.effect}`;
  let commits = 0;
  for (const group of all(section, "details")) {
    const count = all(group, "li:not([hidden])").length;
    group.querySelector(".count").textContent = counted(count, "result");
    group.hidden = !count || (++commits > COMMITS_SHOWN && !state[key]);
  }
  const more = section.querySelector(".more");
  more.hidden = commits <= COMMITS_SHOWN;
  more.textContent = state[key] ? "Show fewer" : `Show ${commits - COMMITS_SHOWN} more`;
  more.onclick = () => go(addressOf({ [key]: state[key] ? "" : "yes" }));
}

// Each item of a list can also be found by the commit that it stands under.
function changesOf(machine, root) {
  const cases = new Map(machine.cases.map((about) => [about.id, about]));
  return all(root, ".changes li").map((item) => ({
    item,
    about: cases.get(item.dataset.case),
    backend: item.dataset.backend,
    text: `${item.textContent} ${item.closest("details").querySelector(".commit")?.textContent ?? ""}`,
  }));
}

function showSummary(machine, state) {
  const roots = all(document, "[data-machine]");
  for (const one of roots) one.hidden = one.dataset.machine !== machine.name;
  const root = roots.find((one) => !one.hidden);
  const entries = (machine.changes ??= changesOf(machine, root));
  const shown = new Set(matching(entries, state).map((entry) => entry.item));
  for (const section of all(root, ".changes")) filterList(section, shown, state);
  showFilters(entries.length && root.querySelector(".for-filters"), entries, state);
}
