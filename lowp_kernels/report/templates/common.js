// Helpers for all the site's scripts, which index.html joins into one. The state of the page (case,
// filters, order) is all in the address, after the #, so that any link can be shared.
const DATA = JSON.parse(document.getElementById("data").textContent);
// The parts of a case's id that rows can be filtered by.
const FACETS = ["op", "dtype", "threads", "layout", "input"];
const FILTERS = [...FACETS, "backend", "text"];

const byId = (id) => document.getElementById(id);
const all = (root, selector) => [...root.querySelectorAll(selector)];
const readState = (hash = location.hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));

// Return the current address with these changes. `at` is a place to scroll to, and is not kept.
function addressOf(changes) {
  const pairs = Object.entries({ ...readState(), at: "", ...changes }).filter(([, value]) => value);
  return "#" + new URLSearchParams(pairs);
}

// The changes that leave a case's page, and keep the filters and the order.
const NO_CASE = { case: "", kernel: "", step: "", zoom: "" };

// Strings become text nodes, so nothing from a results file is ever read as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const link = (changes, ...children) => element("a", { href: addressOf(changes) }, ...children);

function kernelName(kernel) {
  const name = element("span", { className: "kernel" }, kernel);
  name.style.setProperty("--colour", DATA.colours[DATA.kernels.indexOf(kernel)]);
  return name;
}

// On a narrow screen each row is a card, in which a cell needs its heading beside it.
function labelCells(table) {
  const headings = all(table, "thead th").map((heading) => heading.textContent);
  for (const cell of all(table, "td")) cell.dataset.label = headings[cell.cellIndex];
}

// The first cell of a row is its heading, and the first `texts` columns hold text and not figures.
function makeTable(name, headings, rows, texts = 1) {
  const cell = (tag) => (content, i) =>
    element(i ? tag : "th", { className: i ? (i < texts ? "text" : "") : "text name" }, content);
  const table = element(
    "table",
    { className: "cards" },
    element("thead", {}, element("tr", {}, ...headings.map(cell("th")))),
    element("tbody", {}, ...rows.map((cells) => element("tr", {}, ...cells.map(cell("td"))))),
  );
  labelCells(table);
  return element("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: name }, table);
}

// Build the content only if `details` is open. Opening it changes the address, which calls this
// again.
function fillWhenOpen(details, make) {
  details.lastElementChild.replaceChildren(details.open ? make() : "");
}

function addCopyButton(box) {
  const text = box.querySelector("pre");
  const button = element("button", { type: "button", ariaLive: "polite" }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served without https has no clipboard.
      getSelection().selectAllChildren(text);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
  box.append(button);
}

const loads = {};
function loadScript(src) {
  return (loads[src] ??= new Promise((onload, reject) => {
    const onerror = () => reject(new Error(`${src} is missing from this report's folder.`));
    document.head.append(element("script", { src, onload, onerror }));
  }));
}

const formatCount = (count) => (Number.isNaN(count) ? "" : count.toLocaleString("en"));

function formatUlp(ulp) {
  if (!Number.isFinite(ulp)) return ulp > 0 ? "inf" : "";
  return ulp >= 1e5 ? ulp.toExponential(1) : ulp.toFixed(ulp < 10 ? 3 : 1);
}

function formatSeconds(seconds) {
  const units = [["ns", 1e9], ["µs", 1e6], ["ms", 1e3]];
  // From 999.5 up, three digits would round to 1000, so the next unit is taken.
  const [unit, scale] = units.find(([, factor]) => seconds * factor < 999.5) ?? ["s", 1];
  return `${(seconds * scale).toPrecision(3)} ${unit}`;
}
