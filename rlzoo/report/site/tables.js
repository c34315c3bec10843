"use strict";
// Sorting, filtering and copying. Every page reads the same without them.

/** Text among the children stays text. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const now = heading.getAttribute("aria-sort");
  const descending = now ? now === "ascending" : "descending" in heading.dataset;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const key = row => row.cells[heading.cellIndex].dataset.order ?? row.cells[heading.cellIndex].textContent;
  body.append(...[...body.rows].sort((one, other) => {
    const [a, b] = [key(one), key(other)];
    if (a === "" || b === "") return (a === "") - (b === "");
    return (descending ? -1 : 1) * (isNaN(a - b) ? a.localeCompare(b) : a - b);
  }));
}

for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.prepend(element("button", { onclick: () => sortBy(heading), title: "Sort" }, heading.firstChild));
}

for (const table of document.querySelectorAll("table[data-filter]")) {
  if (table.rows.length < 12) continue;
  const oninput = ({ target }) => {
    const words = target.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
    for (const row of table.tBodies[0].rows) {
      const name = row.querySelector("th").textContent.toLowerCase();
      row.hidden = words.length > 0 && !words.some(word => name.includes(word));
    }
  };
  const labels = { placeholder: "Filter, as in: gspo tis", ariaLabel: "Filter entries by name" };
  table.parentNode.before(element("input", { type: "search", className: "filter", oninput, ...labels }));
}

for (const block of navigator.clipboard ? document.querySelectorAll(".command") : []) {
  const onclick = async ({ target }) => {
    await navigator.clipboard.writeText(block.firstChild.textContent);
    target.textContent = "Copied";
  };
  block.append(element("button", { onclick }, "Copy"));
}
