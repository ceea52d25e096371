// Show a sweep's error in each range of its inputs: by binade from −∞ to ∞, or by angle.
// A range has its `start` (a binade's end nearer to zero, or a whole degree), its max `ulp`, and
// counts of its `inputs` and of its misrounded (`wrong`) results. `rivals` has one series of
// results for each kernel on the case, and the `latest` of a series may hold a sweep.
const RANGES_SHOWN = 5;
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot"];

const rangesOf = (sweep) => (sweep?.bins ?? []).map(([start, name, inputs, ulp, wrong]) => ({ start, name, inputs, ulp, wrong }));
const misrounding = (sweep) => rangesOf(sweep).filter((range) => range.wrong);

// The whole numbers from `low` to `high`: first the multiples of the first of `steps`, and so on.
function roundestFirst(low, high, steps) {
  const numbers = Array.from({ length: high - low + 1 }, (_, i) => low + i);
  return steps.flatMap((step) => numbers.filter((number) => number % step === 0));
}

// A *scale* has the axis's title and whole range, a function from the start of a range of inputs to
// its place on the axis, and every possible tick as [place, text], the roundest first.
function angleScale() {
  const ticks = roundestFirst(-180, 180, [90, 45, 15, 5, 1]).map((angle) => [angle, `${angle}°`]);
  return { title: "the exact angle", whole: [-183, 183], ticks, placeOf: (start) => (Number.isFinite(start) ? start + 0.5 : null) };
}

function binadeScale(sweeps) {
  const starts = sweeps.flatMap(rangesOf).map(({ start }) => Math.abs(start));
  const exponents = starts.map(Math.log2).filter(Number.isFinite).map(Math.round);
  const [low, high] = [Math.min(0, ...exponents), Math.max(0, ...exponents)];
  // Zero and infinity stand apart from the binades, by a twelfth of their span. Zero is in the
  // middle, and negative binades mirror the positive ones.
  const gap = Math.ceil((high - low + 1) / 12);
  const placeOf = (start) => {
    const exponent = Math.min(Math.round(Math.log2(Math.abs(start))), high + gap);
    return start === 0 ? 0 : Math.sign(start) * (exponent - low + gap);
  };
  const raised = (n) => [...String(n)].map((c) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[c] ?? "⁻").join("");
  const powers = roundestFirst(low, high, [64, 32, 16, 8, 4, 2, 1]).map((e) => [2 ** e, e ? `2${raised(e)}` : "1"]);
  const signed = [[Infinity, "∞"], [1, "1"], ...powers].flatMap(([value, text]) => [[placeOf(value), text], [placeOf(-value), `−${text}`]]);
  const end = 1.03 * placeOf(Infinity);
  return { title: `${asLabel(sweeps[0].axis)}, by binade`, whole: [-end, end], ticks: [[0, "0"], ...signed], placeOf };
}

// The ticks are chosen for the range in sight, so that a zoomed plot has as many as a whole one.
function sweepAxis({ title, whole, ticks }, box) {
  const range = zoomedRange("range", whole);
  const texts = new Map(ticks);
  const tickvals = spacedTicks(texts.keys(), range, box, Math.max(box.clientWidth / 16, 40));
  return { title: { text: title }, range, tickvals, ticktext: tickvals.map((place) => texts.get(place)), tickangle: 0 };
}

function sentenceOn({ latest: { kernel, sweep } }) {
  const count = misrounding(sweep).length;
  if (count) return `${kernel} misrounds results in ${count} of ${sweep.bins.length} ranges.`;
  return `${kernel} ${sweep ? "misrounds no result" : "has no sweep"}.`;
}

function showRanges({ latest: { kernel, sweep } }, rivals) {
  const table = (ranges) => makeTable(
    [sweep.axis, "max ULP", "misrounded", "inputs"],
    ranges.map(({ name, inputs, ulp, wrong }) => [name, formatNumber(ulp), formatCount(wrong), formatCount(inputs)]),
  );
  const worst = misrounding(sweep).sort((a, b) => b.ulp - a.ulp || 0);
  const title = rivals.map(sentenceOn).join(" ") + (worst.length ? ` The worst ranges of ${kernel}:` : "");
  byId("sweep-worst").replaceChildren(element("p", {}, title), worst.length ? table(worst.slice(0, RANGES_SHOWN)) : "");
  byId("sweep-ranges").hidden = !sweep;
  if (sweep) fillWhenOpen(byId("sweep-ranges"), () => table(rangesOf(sweep)));
}

// Plot max ULP above and the misrounded share below. The tables are of the `chosen` series. Each
// line has a different number of markers, so that lines which coincide can be told apart.
function showSweep(rivals, chosen) {
  const swept = rivals.filter((series) => series.latest.sweep);
  byId("sweep").hidden = !swept.length;
  if (!swept.length) return;
  showRanges(chosen, rivals);
  const sweeps = swept.map((series) => series.latest.sweep);
  const scale = sweeps[0].axis === "angle" ? angleScale() : binadeScale(sweeps);
  const errors = sweeps.flatMap(rangesOf).map((range) => range.ulp);
  // Past 10 ULP, a rough choice, errorAxis and heightOf give a scale that is logarithmic above 1.
  const isLinear = errors.every((ulp) => ulp <= 10);
  const yaxis = isLinear ? { title: { text: "max ULP" }, rangemode: "tozero" } : errorAxis(errors, "max ULP");
  const traces = swept.flatMap(({ latest: { kernel, sweep } }, index) => {
    const ranges = rangesOf(sweep);
    const { color, symbol } = styleOf(kernel);
    const shared = {
      name: asLabel(kernel),
      legendgroup: kernel,
      x: ranges.map(({ start }) => scale.placeOf(start)),
      hoverinfo: "text",
      hovertext: ranges.map(({ name, inputs, ulp, wrong }) =>
        asLines(kernel, name, `${formatNumber(ulp)} ULP`, `${formatCount(wrong)} of ${formatCount(inputs)} misrounded`)),
      mode: "lines+markers",
      line: { color, width: 1.5, shape: "hvh", dash: DASHES[index % DASHES.length] },
      marker: { color, symbol, size: 6, maxdisplayed: 9 + 2 * index },
    };
    return [
      { ...shared, y: ranges.map(({ ulp }) => (isLinear ? ulp : heightOf(ulp))) },
      { ...shared, y: ranges.map(({ wrong, inputs }) => (100 * wrong) / inputs), yaxis: "y2", showlegend: false },
    ];
  });
  draw(byId("sweep-plot"), traces, {
    xaxis: { ...sweepAxis(scale, byId("sweep-plot")), anchor: "y2" },
    yaxis: { ...yaxis, domain: [0.42, 1] },
    yaxis2: { title: { text: "misrounded" }, ticksuffix: "%", rangemode: "nonnegative", domain: [0, 0.36] },
  }, "range");
}
