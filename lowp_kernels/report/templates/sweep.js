// Show a sweep's error in each range of its inputs: by binade from −∞ to ∞, or by angle.
// A range has its `start` (a binade's end nearer to zero, or a whole degree), its max `ulp`, and
// counts of its `inputs` and of its misrounded (`wrong`) results. `rivals` has one series of
// results for each kernel on the case, and the `latest` of a series may hold a sweep.
const RANGES_SHOWN = 5;

const rangesOf = (sweep) => (sweep?.bins ?? []).map(([start, name, inputs, ulp, wrong]) => ({ start, name, inputs, ulp, wrong }));
const misrounding = (sweep) => rangesOf(sweep).filter((range) => range.wrong);

// Return plotly's x axis, and a function from the start of a range to its place on that axis.
function sweepAxis(sweeps) {
  const { axis } = sweeps[0];
  if (axis === "angle") {
    const tickvals = [-180, -135, -90, -45, 0, 45, 90, 135, 180];
    const xaxis = { title: { text: "the exact angle" }, tickvals, ticksuffix: "°", range: [-183, 183] };
    return { xaxis, placeOf: (start) => (Number.isFinite(start) ? start + 0.5 : null) };
  }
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
  const marks = [...new Set([Math.round(low / 2), 0, Math.round(high / 2)])]
    .map((e) => [2 ** e, e ? `2${raised(e)}` : "1"])
    .concat([[Infinity, "∞"]]);
  const ticks = [[0, "0"], ...marks, ...marks.map(([value, text]) => [-value, `−${text}`])];
  const xaxis = {
    title: { text: `${asLabel(axis)}, by binade` },
    tickvals: ticks.map(([value]) => placeOf(value)),
    ticktext: ticks.map(([, text]) => text),
  };
  return { xaxis, placeOf };
}

function sentenceOn({ kernel, latest: { sweep } }) {
  const count = misrounding(sweep).length;
  if (count) return `${kernel} misrounds results in ${count} of ${sweep.bins.length} ranges.`;
  return `${kernel} ${sweep ? "misrounds no result" : "has no sweep"}.`;
}

function showRanges({ kernel, latest: { sweep } }, rivals) {
  const table = (ranges) => makeTable(
    `Ranges of ${kernel}`,
    [sweep.axis, "max ULP", "misrounded", "inputs"],
    ranges.map(({ name, inputs, ulp, wrong }) => [name, formatUlp(ulp), formatCount(wrong), formatCount(inputs)]),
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
  const { xaxis, placeOf } = sweepAxis(sweeps);
  const errors = sweeps.flatMap(rangesOf).map((range) => range.ulp);
  // Past 10 ULP, a rough choice, errorAxis and heightOf give a scale that is logarithmic above 1.
  const isLinear = errors.every((ulp) => ulp <= 10);
  const yaxis = isLinear ? { title: { text: "max ULP" }, rangemode: "tozero" } : errorAxis(errors);
  const traces = swept.flatMap(({ kernel, latest }, index) => {
    const ranges = rangesOf(latest.sweep);
    const { color, symbol } = styleOf(kernel);
    const shared = {
      name: asLabel(kernel),
      legendgroup: kernel,
      x: ranges.map(({ start }) => placeOf(start)),
      hoverinfo: "text",
      hovertext: ranges.map(({ name, inputs, ulp, wrong }) =>
        asLines(kernel, name, `${ulp} ULP`, `${formatCount(wrong)} of ${formatCount(inputs)} misrounded`)),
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
    xaxis: { ...xaxis, anchor: "y2" },
    yaxis: { ...yaxis, domain: [0.42, 1] },
    yaxis2: { title: { text: "misrounded" }, ticksuffix: "%", rangemode: "nonnegative", domain: [0, 0.36] },
  }, { zooms: true });
}
