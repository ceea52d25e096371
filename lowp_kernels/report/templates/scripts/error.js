// Show where a result's error is: its worst element, a histogram and a map, all in plain HTML. A
// *bin* is an index into DATA.bins, the ranges of error. A record's `where` has its worst element
// and its `picture`, which is the histogram and the map. In a `scale`, `fine` is the number of bins
// that are coloured as no fault, `bins` are those in use, `last` is the highest of them, and `most`
// is the largest count. The limit of 4 units of noise only sets a colour, and judges nothing.
const IN_ULPS = { unit: "ULPs", fine: DATA.roundedBins };
const IN_NOISE = { unit: "units of rounding noise", fine: DATA.bins.indexOf("≤ 4") + 1 };

function colourOf(bin, { fine, last }) {
  if (bin < fine) return "var(--fine)";
  const share = (bin - fine) / Math.max(last - fine, 3); // A slight error gets a mild colour.
  return `color-mix(in oklab, var(--far) ${Math.round(100 * share)}%, var(--near))`;
}

function coloured(className, colour) {
  const made = element("span", { className });
  made.style.background = colour;
  return made;
}

function histogramOf(counts, scale) {
  // One empty row stands for each gap, which is what sets a tail apart.
  const isInGap = (bin) => bin < scale.last && scale.bins.has(bin - 1);
  const rows = [...DATA.bins.keys()].filter((bin) => scale.bins.has(bin) || isInGap(bin)).map((bin) => {
    const name = scale.bins.has(bin) ? DATA.bins[bin] : "⋮";
    const count = counts[bin] ?? 0;
    const bar = coloured("bar", colourOf(bin, scale));
    bar.style.width = `${(100 * Math.log1p(count)) / Math.log1p(scale.most)}%`;
    const cells = [element("td", {}, formatCount(count)), element("td", {}, bar)];
    return element("tr", {}, element("th", { scope: "row" }, name), ...cells);
  });
  const title = `Elements by error in ${scale.unit}. The bars are logarithmic.`;
  return element("figure", {}, element("figcaption", {}, title), element("table", { className: "histogram" }, ...rows));
}

function mapOf({ map, axes, map_title }, scale) {
  const worst = Math.max(...map.flat());
  const share = map.flat().filter((bin) => bin === worst).length;
  const ariaLabel = `The worst error is ${DATA.bins[worst]}, in ${share} of ${map.flat().length} cells.`;
  const cells = map.flat().map((bin) => coloured("", colourOf(bin, scale)));
  const grid = element("div", { className: "cells", role: "img", ariaLabel }, ...cells);
  grid.style.gridTemplate = `repeat(${map.length}, minmax(0, 1fr)) / repeat(${map[0].length}, minmax(0, 1fr))`;
  grid.style.height = `${Math.min(14, 2 * map.length)}rem`;
  const ends = (className, [number, length] = []) =>
    element("div", { className }, ...(length ? [0, `axis ${number}`, length - 1] : []).map((x) => element("span", {}, x)));
  const caption = element("figcaption", {}, `${map_title}. Each cell has the colour of its worst element.`);
  const withAxes = element("div", { className: "map" }, ends("rows", axes.at(-2)), grid, ends("columns", axes.at(-1)));
  return element("figure", {}, caption, withAxes);
}

// Draw a picture in `box`. `others` are shown beside it, and so share its bins and colours.
function showPicture(box, picture, units, others = []) {
  const histograms = [picture, ...others].map((one) => one.histogram);
  const bins = new Set(histograms.flatMap((counts) => [...counts.keys()].filter((bin) => counts[bin])));
  const scale = { ...units, bins, last: Math.max(...bins), most: Math.max(...histograms.flat()) };
  box.replaceChildren(histogramOf(picture.histogram, scale), picture.map ? mapOf(picture, scale) : "");
}

// Word a record's figures in a line, and those of each of its results in a line of their own.
function figuresOf(record) {
  const named = ({ texts }) => ["seconds", "memory", "error", "ulp", "misrounded", "rms", "bias"]
    .filter((column) => texts[column])
    .map((column) => element("span", { className: "figure" }, element("span", { className: "faint" }, COLUMNS[column]), ` ${texts[column]}`));
  return [...named(record), ...record.results.map((result) => element("small", {}, `${result.name}: `, ...named(result)))];
}

// Fill the panel whose ids start with `prefix`. At a step it has a `title`, and `other` is beside it.
function showEvidence(prefix, record, title, other) {
  const { where, sweep } = record;
  const panel = byId(`${prefix}evidence`);
  const absent = record.reason ?? "This result was stored with no detail of its error.";
  const varies = record.varies ? "Its bits vary from call to call, and this is the worst call." : "";
  const note = byId(`${prefix}where-note`);
  note.textContent = record.problem || (where || sweep ? varies : absent);
  note.className = record.problem ? "worse" : "faint";
  Object.assign(panel.querySelector(".side"), { textContent: title ?? "", hidden: !title });
  panel.querySelector(".figures").replaceChildren(...(title ? figuresOf(record) : []));
  const remarks = record.remarks.map((text) => `${text.slice(0, 1).toUpperCase()}${text.slice(1)}.`).join(" ");
  Object.assign(panel.querySelector(".remarks"), { textContent: remarks, hidden: !remarks });
  const facts = (where ?? sweep)?.worst ?? [];
  const lines = facts.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]);
  byId(`${prefix}worst`).replaceChildren(...lines);
  const box = byId(`${prefix}picture`);
  if (where) showPicture(box, where.picture, IN_ULPS, other?.where ? [other.where.picture] : []);
  else box.replaceChildren();
}

// Show the error of the latest record, or of those on both sides of the step that the address
// names. `series` is the history of the kernel with this `name`, and `points` has each commit's
// [name, date, subject].
function showWhere(series, name, points, stepName) {
  const steps = series.steps.filter((step) => points[step.after][0] === stepName);
  const [before, after] = ["before", "after"].map((side) => series.aroundSteps[steps[0]?.[side]]);
  const isStep = Boolean(before && after);
  const record = isStep ? after : series.latest;
  const section = byId("where");
  if (isStep) byId("for-step").append(section);
  else byId("variants").before(section);
  byId("before-evidence").hidden = !isStep;
  const texts = steps.map((step, i) => element("b", { className: step.effect }, `${i ? "; " : ""}${step.text}`));
  const absent = stepName && !isStep ? `This result has no step at ${stepName}, so this is the latest.` : "";
  byId("step-text").replaceChildren(...texts, absent);
  const describe = (at) => [points[at][0], points[at][2]].filter(Boolean).join(", ");
  if (isStep) {
    byId("where-title").textContent = `What changed at ${stepName}${name && `: ${name}`}`;
    showEvidence("before-", before, `Before: ${describe(steps[0].before)}`, after);
    showEvidence("", after, `After: ${describe(steps[0].after)}`, before);
  } else {
    byId("where-title").textContent = [`Where the error is${name && `: ${name}`}`, record.texts.olderRun].filter(Boolean).join(", ");
    showEvidence("", record);
  }
  byId("two-inputs").hidden = byId("again").hidden = !record.where?.command;
  byId("again").firstElementChild.textContent = `To reproduce it${isStep ? `, at ${stepName}` : ""}`;
  for (const id of ["command", "snippet"]) byId(id).textContent = record.where?.[id] ?? "";
}

// Draw the pictures of the checks that are unfolded, and have none yet.
function showCheckPictures() {
  for (const box of all(document, "details[open] [data-picture]:empty")) {
    const unit = `${IN_NOISE.unit}, for the ${box.dataset.result}`;
    showPicture(box, JSON.parse(box.dataset.picture), { ...IN_NOISE, unit });
  }
}
