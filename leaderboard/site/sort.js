// Sorts a table by the column whose button is pressed. Equal values keep the order of rank, and empty ones go last.
const names = new Intl.Collator("en", { numeric: true });

for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0];
  const ranked = [...body.rows];
  table.tHead.addEventListener("click", (event) => {
    const head = event.target.closest("th[data-first]");
    if (!head) return;
    const order = { ascending: "descending", descending: "ascending" }[head.getAttribute("aria-sort")] ?? head.dataset.first;
    const sign = order === "ascending" ? 1 : -1;
    const keyed = ranked.map((row) => {
      const cell = row.cells[head.cellIndex];
      return { row, key: cell.dataset.value ?? cell.textContent };
    });
    const difference = head.classList.contains("name") ? names.compare : (one, other) => one - other;
    keyed.sort((one, other) => !one.key - !other.key || sign * difference(one.key, other.key));
    body.replaceChildren(...keyed.map(({ row }) => row));
    table.querySelector("[aria-sort]").removeAttribute("aria-sort");
    head.setAttribute("aria-sort", order);
    document.querySelector("[role=status]").textContent = `Sorted by ${head.firstChild.textContent}, ${order}`;
  });
}
