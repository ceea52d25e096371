// Write numbers by the rule of support/names.py, which a test holds these functions to. What was
// not measured is NaN, and is written as nothing.
const numberFormats = new Map(); // Making one takes far longer than using it.

// Round as Python does: from the float's exact value, and a tie to even.
function rounded(value, decimals, notation = "standard") {
  const key = notation + decimals;
  if (!numberFormats.has(key)) {
    const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
    numberFormats.set(key, new Intl.NumberFormat("en", { ...digits, notation, roundingMode: "halfEven" }));
  }
  return numberFormats.get(key).format(value.toPrecision(100));
}

function formatNumber(value) {
  if (!Number.isFinite(value)) return value > 0 ? "inf" : value < 0 ? "-inf" : "";
  if (value === 0) return "0";
  const [digits, power] = rounded(value, 2, "scientific").split("E");
  const exponent = Number(power);
  if (exponent >= -4 && Math.abs(value) < 999999.5) return rounded(value, Math.max(2 - exponent, 0));
  return `${digits}e${exponent < 0 ? "-" : "+"}${String(Math.abs(exponent)).padStart(2, "0")}`;
}

const formatCount = (count) => (count >= 0 ? rounded(count, 0) : "");

function formatSeconds(seconds) {
  if (!(seconds > 0)) return "";
  // From 999.5 up, three digits would round to 1,000, so the next unit is taken.
  const [unit, scale] = [["ns", 1e9], ["µs", 1e6], ["ms", 1e3]].find(([, factor]) => seconds * factor < 999.5) ?? ["s", 1];
  return `${formatNumber(seconds * scale)} ${unit}`;
}

function formatBytes(count) {
  if (!(count >= 1024)) return count >= 0 ? `${formatCount(count)} B` : "";
  const [unit, size] = [["KiB", 2 ** 10], ["MiB", 2 ** 20]].find(([, bytes]) => count / bytes < 1023.5) ?? ["GiB", 2 ** 30];
  return `${formatNumber(count / size)} ${unit}`;
}

// An axis has round numbers, which need no zeros after the point: "2 ms", and not "2.00 ms".
const asTick = (text) => text.replace(/(\.\d*?)0+(?!\d)/, "$1").replace(/\.(?!\d)/, "");
