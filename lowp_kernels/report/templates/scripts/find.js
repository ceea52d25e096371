// Decide which results pass the filters and the Find box. An *entry* is one kernel's result on one
// case, as a row of the table or of a list of changes. It has `about`, its case in DATA, its
// `backend`, and the `text` that its row shows.

// Spell alike what readers type and what rows show: 3x5 and 3×5, channels_last and channels-last,
// and "1 thread" and threads=1, which so becomes one word.
const folded = (text) => text.toLowerCase()
  .replace(/(?<=\d)x(?=\d)/g, "×")
  .replaceAll("_", "-")
  .replace(/→|->/g, ">")
  .replace(/(?<![\w×])(\d+|all) +threads?\b/g, "threads=$1");

const wordsOf = (entry) => (entry.words ??= folded(
  [entry.about.id, entry.about.what, entry.about.size, entry.about.conditions, entry.text].join(" "),
));

// Return a test of whether an entry has this word. A format in any spelling and a thread count
// must match whole, so that f16 finds no bfloat16. So must any word that some entry has whole:
// "norm" finds layer_norm, and not every normal input. Otherwise a part of a word will do.
function testFor(word, entries) {
  const formats = Object.entries(DATA.formats).map((pair) => pair.map(folded));
  const format = formats.find(([spelling]) => spelling === word)?.[1];
  const spellings = format ? formats.filter(([, name]) => name === format).map(([spelling]) => spelling) : [word];
  const escaped = spellings.map((one) => one.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const whole = new RegExp(`(?<![a-z0-9])(${escaped.join("|")})(?![a-z0-9])`);
  const hasWhole = (entry) => whole.test(wordsOf(entry));
  if (format || /^threads=(\d+|all)$/.test(word) || entries.some(hasWhole)) return hasWhole;
  return (entry) => wordsOf(entry).includes(word);
}

function matching(entries, state) {
  const tests = folded(state.text ?? "").split(/,?\s+|,$/).filter(Boolean).map((word) => testFor(word, entries));
  return entries.filter((entry) =>
    FACETS.every((key) => !state[key] || entry.about[key] === state[key]) &&
    (!state.backend || entry.backend === state.backend) &&
    tests.every((test) => test(entry)));
}

// List the entries of all a machine's latest results.
const entriesOf = (machine) => (machine.entries ??= machine.cases.flatMap((about) =>
  about.results.map((result) => ({ ...result, about, text: [result.kernel, ...Object.values(result.texts)].join(" ") }))));

// Offer in each filter the values that `entries` have. One that would change nothing is hidden.
function showFilters(place, entries, state) {
  const form = byId("filters");
  form.hidden = !place;
  if (!place) return;
  if (form.parentNode !== place) place.append(form);
  form.elements.text.value = state.text ?? "";
  for (const select of all(form, "select")) {
    const chosen = state[select.name] ?? "";
    const values = distinct(entries.map((entry) => (select.name === "backend" ? entry : entry.about)[select.name]));
    const offered = distinct([...values, chosen]).filter(Boolean).sort(byName);
    select.replaceChildren(new Option("any", ""), ...offered.map((value) => new Option(value, value)));
    select.value = chosen;
    select.parentNode.hidden = values.length < 2 && !chosen;
  }
}

const byName = new Intl.Collator("en", { numeric: true }).compare;
