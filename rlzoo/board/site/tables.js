"use strict";
// Sorting, filtering, copying and choosing a set-up. Every page reads the same without them.

/** Text among the children stays text. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A page's sort and filter live in its address, so that going back or sharing a link keeps them. */
function remember(name, value) {
  const address = new URL(location);
  value ? address.searchParams.set(name, value) : address.searchParams.delete(name);
  history.replaceState(null, "", address);
}
const remembered = new URLSearchParams(location.search);

function sortBy(heading, descending) {
  const body = heading.closest("table").tBodies[0];
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const key = row => row.cells[heading.cellIndex].dataset.order ?? row.cells[heading.cellIndex].textContent;
  body.append(...[...body.rows].sort((one, other) => {
    const [a, b] = [key(one), key(other)];
    const lacking = value => ["", "not run", "n/a"].includes(value);
    if (lacking(a) || lacking(b)) return lacking(a) - lacking(b);
    const gap = parseFloat(a) - parseFloat(b);
    return (descending ? -1 : 1) * (isNaN(gap) ? a.localeCompare(b) : gap);
  }));
}

document.querySelectorAll(".sortable thead th").forEach((heading, index) => {
  const onclick = () => {
    const now = heading.getAttribute("aria-sort"), descending = now ? now === "ascending" : "descending" in heading.dataset;
    sortBy(heading, descending);
    remember("sort", `${index}${descending ? "d" : "a"}`);
  };
  heading.prepend(element("button", { onclick, title: "Sort" }, heading.firstChild));
  const asked = remembered.get("sort") ?? "";
  if (parseInt(asked) === index) sortBy(heading, asked.endsWith("d"));
});

for (const table of document.querySelectorAll("table[data-filter]")) {
  if (table.rows.length < 12) continue;
  // Papers write REINFORCE++ and Dr. GRPO, where the zoo has reinforce-pp and dr-grpo.
  const plain = text => text.toLowerCase().replaceAll("++", "pp").replace(/[-_.]/g, "");
  const empty = element("p", { className: "quiet", role: "status" });
  const apply = () => {
    const words = plain(box.value).split(/[\s,]+/).filter(Boolean), rows = [...table.tBodies[0].rows];
    for (const row of rows) row.hidden = words.length > 0 && !words.some(word => plain(row.querySelector("th a").textContent).includes(word));
    empty.textContent = rows.every(row => row.hidden) ? "No entry has such a name." : "";
  };
  const labels = { placeholder: "Filter, as in: gspo tis", ariaLabel: "Filter entries by name" };
  const oninput = () => { apply(); remember("filter", box.value); };
  const box = element("input", { type: "search", className: "filter", autocomplete: "off", value: remembered.get("filter") ?? "", oninput, ...labels });
  table.parentNode.before(box);
  table.parentNode.after(empty);
  apply();
}

for (const frame of document.querySelectorAll(".scroll, .plate")) {
  const hint = element("p", { className: "quiet wider", hidden: true }, "Scroll sideways for more →");
  frame.before(hint);
  new ResizeObserver(() => hint.hidden = frame.scrollWidth <= frame.clientWidth + 1).observe(frame);
}

// Following the link would replace the part of the address in which a page keeps its choices.
document.querySelector(".skip").onclick = event => {
  event.preventDefault();
  Object.assign(document.getElementById("main"), { tabIndex: -1 }).focus();
};

for (const block of navigator.clipboard ? document.querySelectorAll(".command") : []) {
  const onclick = async ({ target }) => {
    await navigator.clipboard.writeText(block.firstChild.textContent);
    target.textContent = "Copied";
    setTimeout(() => target.textContent = "Copy", 1500);
  };
  block.append(element("button", { onclick }, "Copy"));
}

for (const choices of document.querySelectorAll(".advise .choices")) {
  const ticks = [...choices.querySelectorAll("input")], trainer = choices.elements.trainer;
  const show = () => {
    const chosen = [...ticks.filter(tick => tick.checked).map(tick => tick.name), trainer.value].join(" ");
    for (const answer of document.querySelectorAll("[data-choice]")) answer.hidden = answer.dataset.choice !== chosen;
    return chosen;
  };
  // The address serves a shared link, and the tab's storage a visit to another page.
  const asked = (remembered.get("setup") ?? sessionStorage.getItem("setup") ?? "").split(" ");
  for (const tick of ticks) tick.checked = asked.includes(tick.name);
  trainer.value = ([...trainer.options].find(option => asked.includes(option.value)) ?? trainer).value;
  choices.onchange = () => { remember("setup", show()); sessionStorage.setItem("setup", show()); };
  choices.hidden = false;
  show();
}
