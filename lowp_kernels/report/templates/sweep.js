// A sweep's error against its input: by binade from −∞ to ∞, or by angle.
function sweepAxis(sweeps) {
  const { axis } = sweeps[0];
  if (axis === "angle") {
    const tickvals = [-180, -135, -90, -45, 0, 45, 90, 135, 180];
    const xaxis = { title: { text: "the exact angle" }, tickvals, ticksuffix: "°", range: [-183, 183] };
    return { xaxis, placeOf: (start) => (Number.isFinite(start) ? start + 0.5 : null) };
  }
  const starts = sweeps.flatMap((sweep) => sweep.bins.map(([start]) => Math.abs(Number(start))));
  const exponents = starts.map(Math.log2).filter(Number.isFinite).map(Math.round);
  const [low, high] = [Math.min(0, ...exponents), Math.max(0, ...exponents)];
  // Zero and infinity stand a little apart from the binades.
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

const RANGES_SHOWN = 5;

const misrounding = (sweep) => (sweep?.bins ?? []).filter((bin) => bin[4]);

function sentenceOn({ kernel, latest: { sweep } }) {
  const count = misrounding(sweep).length;
  if (count) return `${kernel} misrounds results in ${count} of ${sweep.bins.length} ranges.`;
  return `${kernel} ${sweep ? "misrounds no result" : "has no sweep"}.`;
}

function showRanges({ kernel, latest: { sweep } }, rivals) {
  const table = (bins) => makeTable(
    `Ranges of ${kernel}`,
    [sweep.axis, "max ULP", "misrounded", "inputs"],
    bins.map(([, name, inputs, ulp, wrong]) => [name, formatUlp(ulp), formatCount(wrong), formatCount(inputs)]),
  );
  const worst = misrounding(sweep).sort((a, b) => b[3] - a[3] || 0);
  const title = rivals.map(sentenceOn).join(" ") + (worst.length ? ` The worst ranges of ${kernel}:` : "");
  byId("sweep-worst").replaceChildren(element("p", {}, title), worst.length ? table(worst.slice(0, RANGES_SHOWN)) : "");
  byId("sweep-ranges").hidden = !sweep;
  if (sweep) fillWhenOpen(byId("sweep-ranges"), () => table(sweep.bins));
}

function showSweep(rivals, chosen) {
  const swept = rivals.map(({ kernel, latest: { sweep } }) => ({ kernel, sweep })).filter(({ sweep }) => sweep);
  byId("sweep").hidden = !swept.length;
  if (!swept.length) return;
  showRanges(chosen, rivals);
  const { xaxis, placeOf } = sweepAxis(swept.map((series) => series.sweep));
  const errors = swept.flatMap(({ sweep }) => sweep.bins.map((bin) => Number(bin[3])));
  const isLinear = errors.every((ulp) => ulp <= 10);
  const yaxis = isLinear ? { title: { text: "max ULP" }, rangemode: "tozero" } : errorAxis(errors);
  const traces = swept.flatMap(({ kernel, sweep }, index) => {
    const { color, symbol } = styleOf(kernel);
    const shared = {
      name: asLabel(kernel),
      legendgroup: kernel,
      x: sweep.bins.map(([start]) => placeOf(Number(start))),
      hoverinfo: "text",
      hovertext: sweep.bins.map(([, name, inputs, ulp, wrong]) =>
        asLines(kernel, name, `${ulp} ULP`, `${wrong.toLocaleString("en")} of ${inputs.toLocaleString("en")} misrounded`)),
      mode: "lines+markers",
      line: { color, width: 1.5, shape: "hvh", dash: DASHES[index % DASHES.length] },
      marker: { color, symbol, size: 6, maxdisplayed: 9 + 2 * index },
    };
    return [
      { ...shared, y: sweep.bins.map((bin) => (isLinear ? bin[3] : heightOf(Number(bin[3])))) },
      { ...shared, y: sweep.bins.map((bin) => (100 * bin[4]) / bin[2]), yaxis: "y2", showlegend: false },
    ];
  });
  draw(byId("sweep-plot"), traces, {
    xaxis: { ...xaxis, anchor: "y2" },
    yaxis: { ...yaxis, domain: [0.42, 1] },
    yaxis2: { title: { text: "misrounded" }, ticksuffix: "%", rangemode: "nonnegative", domain: [0, 0.36] },
    showlegend: true,
  }, { zooms: true });
}
