// Keep the reader's place. Pixels differ between screens, so the address names the row or section
// at the top: `at` is its data-place, and `past` the share of its height that has scrolled by.
// The browser's history also keeps which control had the focus, for Back.
const CONTROLS = "a, button, input, select, summary, [tabindex]";

const placeNamed = (name) => visible("[data-place]").find((one) => one.dataset.place === name);
// The top of the screen, below the headings that stay in sight.
const topLine = () => parseFloat(getComputedStyle(document.documentElement).scrollPaddingTop);

function currentPlace() {
  const [places, line] = [visible("[data-place]"), topLine()];
  const place = places.findLast((one) => one.getBoundingClientRect().top <= line + 1) ?? places[0];
  if (!place || !scrollY) return {};
  const { top, height } = place.getBoundingClientRect();
  return { at: place.dataset.place, past: Number(((line - top) / (height || 1)).toFixed(3)) };
}

function keepPlace() {
  const focus = visible(CONTROLS).indexOf(document.activeElement);
  history.replaceState({ focus }, "", addressOf(currentPlace()));
}

// Scroll to the place that a state names, and return it. If there is none, scroll to the top.
function scrollToPlace({ at, past }) {
  const place = placeNamed(at);
  const box = place?.getBoundingClientRect();
  scrollTo(0, box ? scrollY + box.top + (Number(past) || 0) * box.height - topLine() : 0);
  return place;
}

const focusOn = (control) => control?.focus({ preventScroll: true });
const restoreFocus = () => focusOn(visible(CONTROLS)[history.state?.focus]);
