// No table scrolls sideways, since a figure that an edge cuts in two reads as another number. One
// that is too wide is *stacked* instead: each row becomes a card, and each cell gets its heading.
function fitTables() {
  for (const table of document.querySelectorAll("table.fitted")) {
    if (!table.checkVisibility()) continue;
    table.classList.remove("stacked");
    if (table.offsetWidth <= table.parentNode.clientWidth) continue;
    const headings = [...table.tHead.rows[0].cells].map((heading) => heading.textContent);
    for (const cell of table.querySelectorAll("td")) cell.dataset.label = headings[cell.cellIndex];
    table.classList.add("stacked");
  }
}
