"use strict";
// Two entries side by side, as the address names them: compare.html#a=gspo&b=tis. All statistics come from data.js.

const pick = document.getElementById("pick").elements;
const comparable = RLZOO.entries;
const small = text => element("small", {}, text);
const signed = thousandths => `${thousandths < 0 ? "−" : "+"}${(Math.abs(thousandths) / 1000).toFixed(3)}`;
const figure = ([value, low, high] = []) => value ? [value, " ", low ? small(`[${low}, ${high}]`) : ""] : [small("n/a")];

function fill(id, header, rows) {
  const cells = (tag, properties, contents) => contents.map(content => element(tag, properties, ...[content].flat()));
  document.getElementById(id)?.replaceChildren(
    element("thead", {}, element("tr", {}, ...cells("th", { scope: "col" }, header))),
    element("tbody", {}, ...rows.map(([name, ...rest]) => element("tr", {}, ...cells("th", { scope: "row" }, [name]), ...cells("td", {}, rest)))),
  );
}

/** The first's score less the second's. Only one order of each pair is stored. */
function gapOf(scope, a, b) {
  const [value, margin, clear] = (a > b ? scope.gaps[a][b] : scope.gaps[b][a]) ?? [];
  return value === undefined ? null : { value: a > b ? value : -value, margin, clear };
}

function show(a, b) {
  const names = [a, b].map(index => comparable[index].name);
  const links = () => [a, b].map((index, side) => element("a", { href: `algorithm-${comparable[index].id}.html` }, names[side]));
  const ahead = gap => !gap ? "n/a" : gap.margin === undefined ? "too few seeds" : gap.clear ? names[+(gap.value < 0)] : "tie";
  const difference = gap => !gap ? [] : [gap.value, ...(gap.margin === undefined ? [] : [gap.value - gap.margin, gap.value + gap.margin])].map(signed);
  const standing = row => row ? [...figure(row.score), small(`${row.rank ? `rank ${row.rank}` : "unranked"}, held ${row.held.join(" of ")}`)] : small("not run");
  fill("scopes", ["Condition", ...links(), "Difference", "Ahead"], RLZOO.scopes.map(scope => {
    const gap = gapOf(scope, a, b);
    return [scope.name, standing(scope.rows[a]), standing(scope.rows[b]), figure(difference(gap)), ahead(gap)];
  }));

  const [overall, ...tracks] = RLZOO.scopes;
  fill("scores", ["Part", ...links()], Object.entries(RLZOO.parts).map(([key, name]) => [name, ...[a, b].map(index => figure(overall.rows[index]?.[key]))]));

  const gap = gapOf(overall, a, b), sentences = [];
  if (a === b) sentences.push("Choose two different entries.");
  else if (!gap) sentences.push("They have not both run every condition, so there is no overall difference.");
  else if (gap.margin === undefined) sentences.push("With one seed there is no interval, so they cannot be told apart.");
  else sentences.push(gap.clear ? `Overall, ${ahead(gap)} is ahead, by ${signed(Math.abs(gap.value)).slice(1)}.` : "Overall they tie.");
  for (const [side, index] of a === b ? [] : [a, b].entries()) {
    const won = tracks.filter(track => ahead(gapOf(track, a, b)) === names[side]);
    const places = won.map(({ name, rows }) => `“${name}” (where it held in ${rows[index].held.join(" of ")} runs)`);
    if (won.length) sentences.push(`${names[side]} is clearly better under ${new Intl.ListFormat("en-GB").format(places)}.`);
  }
  for (const index of new Set([a, b])) if (comparable[index].caveat) sentences.push(comparable[index].caveat);
  document.getElementById("verdict").textContent = sentences.join(" ");
  document.getElementById("summaries").replaceChildren(...links().flatMap((link, side) => [element("dt", {}, link), element("dd", {}, comparable[[a, b][side]].summary)]));
  document.title = `${names.join(" against ")} · rlzoo`;
  const curves = document.querySelector(".curves");
  curves.dataset.entry = [a, b].map(index => comparable[index].id).join(" ");
  drawCurves(curves);
}

function follow() {
  const asked = new URLSearchParams(location.hash.slice(1));
  if (!asked.has("a") && !asked.has("b") && location.hash && pick.a.dataset.shown) return; // an anchor in the page
  // A name typed into the address works too. Its + arrives as a space.
  const find = key => comparable.findIndex(({ id, name }) => [id, name, name.replaceAll("+", " ")].some(each => each.toLowerCase() === asked.get(key)?.toLowerCase()));
  const unknown = ["a", "b"].filter(key => asked.has(key) && find(key) < 0).map(key => asked.get(key));
  Object.assign(document.getElementById("unknown"), { hidden: !unknown.length, textContent: `This board has no entry ${unknown.join(" or ")}, so another is shown.` });
  const firstBut = other => other === 0 ? Math.min(1, comparable.length - 1) : 0;
  const a = find("a") >= 0 ? find("a") : firstBut(find("b")), b = find("b") >= 0 ? find("b") : firstBut(a);
  [pick.a.value, pick.b.value, pick.a.dataset.shown] = [comparable[a].id, comparable[b].id, true];
  // Both names go into the address, since the default pair changes with the board.
  if (!unknown.length) history.replaceState(null, "", `#a=${pick.a.value}&b=${pick.b.value}`);
  show(a, b);
}

for (const select of [pick.a, pick.b]) {
  select.append(...[...comparable].sort((a, b) => a.name.localeCompare(b.name)).map(entry => new Option(entry.name, entry.id)));
  select.onchange = () => location.hash = `a=${pick.a.value}&b=${pick.b.value}`;
}
pick.swap.onclick = () => location.hash = `a=${pick.b.value}&b=${pick.a.value}`;
addEventListener("hashchange", follow);
follow();
