// All that the page shows is named in its address, after the #, so that a copy shows the same
// screen. A `state` is the pairs there:
//   machine, view       whose results, and which tab. With no view, it is the first tab.
//   FILTERS, sort, page which rows, and in what order
//   case, kernel, step  a case's page, the kernel whose error it shows, and the commit of a step
//   variants            whether its history has the other thread counts and layouts
//   x, y, sized         what the plots show
//   zoom, range, hide   the range of commits and of a sweep's inputs, and the lines switched off
//   toggled, all-EFFECT the folds that are not as they started, and the lists that are shown whole
//   at, past            how far the page is scrolled: see place.js
const FACETS = ["op", "dtype", "threads", "layout", "input"];
const FILTERS = [...FACETS, "backend", "text"];

const readState = (hash = location.hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));

// Return the current address with these changes, and without its place on the page.
function addressOf(changes) {
  const pairs = Object.entries({ ...readState(), at: "", past: "", ...changes }).filter(([, value]) => value);
  return "#" + new URLSearchParams(pairs);
}

// The changes that leave a case's page or a plot, and keep the filters and the order.
const LEAVE = { case: "", kernel: "", step: "", variants: "", zoom: "", range: "", hide: "" };

// `toggled` and `hide` are lists of names.
const namesIn = (list) => new Set(new URLSearchParams(list).keys());
function withToggled(list, name) {
  const names = namesIn(list);
  if (!names.delete(name)) names.add(name);
  return [...names].map(encodeURIComponent).join("&");
}
