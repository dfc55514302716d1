for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) =>
    heading.querySelector("button").addEventListener("click", () => {
      const sign = heading.ariaSort === "descending" ? 1 : -1;
      headings.forEach((other) => (other.ariaSort = null));
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const value = (row) => row.cells[column].dataset.value ?? row.cells[column].textContent.trim();
      const rows = [...table.tBodies[0].rows].sort((left, right) => {
        const [a, b] = [value(left), value(right)];
        if (!a || !b) return !a - !b; // empty cells come last either way
        return sign * (isNaN(a) || isNaN(b) ? a.localeCompare(b) : a - b);
      });
      table.tBodies[0].append(...rows);
    }),
  );
}
