// Helpers for all the site's scripts, which index.html joins into one. report/site.py makes DATA.
const byId = (id) => document.getElementById(id);
const all = (root, selector) => [...root.querySelectorAll(selector)];
const visible = (selector) => all(document, selector).filter((one) => one.checkVisibility());
const distinct = (values) => [...new Set(values)];
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

// Strings become text nodes, so nothing from a results file is ever read as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const link = (changes, ...children) => element("a", { href: addressOf(changes) }, ...children);
const small = (text) => (text ? element("small", {}, text) : "");

function kernelName(kernel) {
  const name = element("span", { className: "named" }, kernel);
  name.style.setProperty("--colour", DATA.colours[DATA.kernels.indexOf(kernel)]);
  return name;
}

// The first cell of a row is its heading, and the first `texts` columns hold text and not figures.
// A cell is a string, a node, or a list of them.
function makeTable(headings, rows, texts = 1) {
  const cell = (tag) => (content, i) => element(i ? tag : "th", { className: i < texts ? "text" : "" }, ...[content].flat());
  return element(
    "table",
    { className: "fitted" },
    element("thead", {}, element("tr", {}, ...headings.map(cell("th")))),
    element("tbody", {}, ...rows.map((cells) => element("tr", {}, ...cells.map(cell("td"))))),
  );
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
