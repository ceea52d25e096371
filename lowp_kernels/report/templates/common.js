// The address holds the whole state, so that any link can be shared.
const DATA = JSON.parse(document.getElementById("data").textContent);
const FACETS = ["op", "dtype", "threads", "layout", "input"];
const FILTERS = [...FACETS, "backend", "text"];

const byId = (id) => document.getElementById(id);
const all = (root, selector) => [...root.querySelectorAll(selector)];
const readState = (hash = location.hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));

function addressOf(changes) {
  const pairs = Object.entries({ ...readState(), ...changes }).filter(([, value]) => value);
  return "#" + new URLSearchParams(pairs);
}

// Strings become text nodes, so nothing from a results file is ever read as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const loads = new Map();
function loadScript(source) {
  if (!loads.has(source)) {
    const load = new Promise((onload, reject) => {
      const onerror = () => reject(new Error(`${source} is missing from this report's folder.`));
      document.head.append(element("script", { src: source, onload, onerror }));
    });
    loads.set(source, load);
  }
  return loads.get(source);
}

function formatSeconds(seconds) {
  const units = [["ns", 1e9], ["µs", 1e6], ["ms", 1e3]];
  const [unit, scale] = units.find(([, factor]) => seconds * factor < 999.5) ?? ["s", 1];
  return `${(seconds * scale).toPrecision(3)} ${unit}`;
}

