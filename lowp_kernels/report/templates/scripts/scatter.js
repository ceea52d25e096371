// Show the view of plots: speed against error, and speed against size. Each point is an entry,
// which is one kernel's result on one case: see find.js.

// The measures of error, the most telling first. Correct rounding stays on or under `limit`.
const MEASURES = {
  noise: { title: "largest error in units of noise", zero: "exact" },
  ratio: { title: "largest error ÷ correct rounding's", zero: "exact", limit: 1 },
  ulp: { title: "max ULP", zero: "0", limit: 0.5 },
};
const bestMeasure = (entries) => Object.keys(MEASURES).find((name) => entries.every((entry) => entry[name] >= 0));

// Return the traces of some points, in their kernels' styles. `xOf`, `yOf` and `textOf` take an entry.
function markers(entries, xOf, yOf, textOf = () => "") {
  const groups = Map.groupBy(entries, (entry) => entry.kernel);
  return DATA.kernels.filter((kernel) => groups.has(kernel)).flatMap((kernel) => {
    const points = groups.get(kernel);
    const { color, symbol } = styleOf(kernel);
    const shared = { name: asLabel(kernel), legendgroup: kernel, mode: "markers" };
    // A trace with no point gives the legend a filled mark, even if the first real one is hollow.
    const legendKey = { ...shared, x: [null], y: [null], marker: { color, symbol, size: 10 } };
    const symbols = points.map((point) => symbol + (point.exact ? "" : "-open"));
    return [legendKey, {
      ...shared,
      showlegend: false,
      x: points.map(xOf),
      y: points.map(yOf),
      hovertext: points.map((point) => {
        const { about, texts } = point;
        return asLines(`${about.what} ${about.size}`, about.conditions, `${kernel}: ${texts.seconds}, ${texts.error}`, textOf(point));
      }),
      hoverinfo: "text",
      customdata: points.map((point) => ({ ...LEAVE, case: point.about.id, kernel })),
      marker: { color, size: 9, opacity: 0.85, symbol: symbols, line: { color, width: 1.2 } },
    }];
  });
}

// Plot error against speed, which is the time unless a `speedup` names the axis.
function drawScatter(box, entries, measure, { speedup, under = [] }) {
  const speedOf = (entry) => (speedup ? entry.speedup : entry.seconds);
  const xaxis = speedup
    ? logAxis(entries.map(speedOf), `${asLabel(speedup)} (faster →)`, (ratio) => `${formatNumber(ratio)}×`)
    : logAxis(entries.map(speedOf), "time per call (faster →)", formatSeconds);
  if (!speedup) xaxis.range?.reverse();
  const { title, zero, limit } = MEASURES[measure];
  const line = { color: ink(), dash: "dot", width: 1 };
  const shapes = limit ? [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit, line }] : [];
  const yaxis = errorAxis(entries.map((entry) => entry[measure]), title, { zero });
  draw(box, [...under, ...markers(entries, speedOf, (entry) => heightOf(entry[measure]))], { xaxis, yaxis, shapes });
}

function showSpeedAndError(timed, state) {
  const known = timed.filter((entry) => entry.ulp >= 0);
  byId("speed-and-error").hidden = !known.length;
  if (!known.length) return;
  const baselines = baselinesOf(known);
  const isRelative = baselines.length > 0 && state.x !== "time";
  const drawn = known.filter((entry) => !isRelative || entry.speedup > 0);
  const best = bestMeasure(drawn);
  const measure = state.y === "ulp" ? "ulp" : best;
  const leftOut = (count, why) => (count ? `Not drawn: ${counted(count, "result")} ${why}. ` : "");
  byId("left-out").replaceChildren(
    leftOut(known.length - drawn.length, `whose case ${baselines.join(" or ")} did not run`),
    leftOut(timed.length - known.length, "whose error is unknown"),
    baselines.length ? link({ x: isRelative && "time" }, isRelative ? "Draw by time" : "Draw by speed-up") : "",
    best === "ulp" ? "" : link({ y: measure !== "ulp" && "ulp" }, `Draw by ${MEASURES[measure === "ulp" ? best : "ulp"].title}`),
  );
  byId("dotted-line").hidden = !MEASURES[measure].limit;
  drawScatter(byId("scatter"), drawn, measure, { speedup: isRelative && `speed-up over ${baselines.join(" or ")}` });
}

// A *family* is one kernel's results on cases that differ only in their shape.
const familiesIn = (entries) => [...Map.groupBy(entries, (entry) => `${entry.kernel} ${entry.about.family}`).values()];

// Plot a count per second against the bytes that a call moves, with a line through each family.
function drawRate(box, entries, count, unit) {
  const counting = entries.filter((entry) => entry[count] > 0);
  box.hidden = !counting.length;
  if (box.hidden) return;
  const rateOf = (entry) => entry[count] / entry.seconds / 1e9;
  const families = familiesIn(counting.toSorted((a, b) => a.traffic - b.traffic));
  const lines = families.filter((points) => points.length > 1).map((points) => ({
    legendgroup: points[0].kernel,
    showlegend: false,
    mode: "lines",
    hoverinfo: "skip",
    x: points.map((point) => point.traffic),
    y: points.map(rateOf),
    line: { color: styleOf(points[0].kernel).color, width: 1 },
  }));
  const points = markers(counting, (entry) => entry.traffic, rateOf, (entry) => `${formatNumber(rateOf(entry))} ${unit}`);
  draw(box, [...lines, ...points], {
    xaxis: logAxis(counting.map((entry) => entry.traffic), "bytes read and written by a call", formatBytes, 2),
    yaxis: logAxis(counting.map(rateOf), unit, formatNumber),
  });
}

// One op is drawn at a time: by default, the one that was measured at the most sizes.
function showSpeedAndSize(timed, state) {
  const byOp = Map.groupBy(timed.filter((entry) => entry.traffic > 0), (entry) => entry.about.op);
  byId("speed-and-size").hidden = !byOp.size;
  if (!byOp.size) return;
  const sizes = new Map([...byOp].map(([op, entries]) => [op, largest(familiesIn(entries).map((family) => family.length))]));
  const ops = [...byOp.keys()].sort((a, b) => sizes.get(b) - sizes.get(a));
  const select = document.querySelector("[name=sized]");
  select.replaceChildren(...ops.map((op) => new Option(op, op)));
  select.value = byOp.has(state.sized) ? state.sized : ops[0];
  // The two plots share a width, so the one that may be hidden goes first.
  drawRate(byId("flops"), byOp.get(select.value), "flops", "GFLOP/s");
  drawRate(byId("bandwidth"), byOp.get(select.value), "traffic", "GB/s");
}

function showPlots(machine, state) {
  const entries = entriesOf(machine).filter((entry) => entry.seconds > 0);
  const timed = matching(entries, state);
  showFilters(byId("plots").querySelector(".for-filters"), entries, state);
  showSpeedAndError(timed, state);
  showSpeedAndSize(timed, state);
  byId("no-plot").hidden = !(byId("speed-and-error").hidden && byId("speed-and-size").hidden);
}
