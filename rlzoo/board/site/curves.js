"use strict";
// Small charts from data.js, one for each track, on a shared scale. A curve is [mean] or [mean, lowest, highest].

const TRACKS = new Map(RLZOO.tracks.map(track => [track.id, track]));
const LOGARITHMIC = ["k3_kl"];
const entryIndex = id => RLZOO.entries.findIndex(entry => entry.id === id);

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function evenTicks(high) {
  const unit = 10 ** Math.floor(Math.log10(high / 4));
  const step = [1, 2, 2.5, 5, 10].map(each => each * unit).find(each => high / each <= 4);
  return Array.from({ length: Math.ceil(high / step - 1e-9) + 1 }, (_, i) => +(i * step).toPrecision(3));
}

/** Ticks, and where a value lies between the first and the last, from 0 to 1. */
function scaleFor(signal, values) {
  if (!LOGARITHMIC.includes(signal)) {
    const ticks = evenTicks(signal === "accuracy" ? 1 : values.reduce((a, b) => Math.max(a, b), 1e-3));
    return { ticks, place: value => value / ticks.at(-1) };
  }
  const logs = values.filter(value => value > 0).map(Math.log10).sort((a, b) => a - b);
  const low = Math.floor(logs[0] ?? -1), high = Math.max(low + 1, Math.ceil(logs.at(-1) ?? 0));
  const stride = Math.ceil((high - low) / 4), ticks = [];
  for (let power = low; power <= high; power += stride) ticks.push(+`1e${power}`);
  return { ticks, place: value => (Math.log10(value) - low) / (high - low) };
}

function drawChart(box, track, signal, own, others, scale) {
  const width = box.clientWidth, height = box.clientHeight, left = width < 200 ? 27 : 36, bottom = height - 20;
  const steps = track.steps[signal];
  const x = step => (left + (width - left - 16) * step / track.last).toFixed(1);
  const y = value => (bottom - (bottom - 8) * Math.min(1, Math.max(0, scale.place(value)))).toFixed(1);
  const points = values => values.map((value, i) => `${x(steps[i])} ${y(value)}`);
  const path = (name, d) => shape("path", { class: name, d });
  const text = (words, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, words);
  const tick = value => value >= 1e4 || (value > 0 && value < .01) ? value.toExponential(0) : value;
  const ends = own.filter(each => each.curve).map(({ name, curve }) => `${name} goes from ${curve[0][0]} to ${curve[0].at(-1)}`);
  const absent = own.some(each => each.ran) ? (LOGARITHMIC.includes(signal) ? "no mismatch" : "not measured") : "not run";
  const drawn = own.map(({ curve }, index) => {
    if (!curve) return "";
    const [mean, low, high] = curve.map(points), [cx, cy] = mean.at(-1).split(" ");
    const band = low ? path("band", `M${[...low, ...high.reverse()].join("L")}Z`) : "";
    return shape("g", { class: `own-${index}` }, band, path("mean", `M${mean.join("L")}`), shape("circle", { cx, cy, r: 2.5 }));
  });
  box.replaceChildren(shape(
    "svg", { width, height, role: "img" },
    shape("title", {}, `${signal} on ${track.name}: ${ends.join("; ") || absent}`),
    path("grid", scale.ticks.map(value => `M${left} ${y(value)}H${x(track.last)}`).join("")),
    ...scale.ticks.map(value => text(tick(value), left - 4, +y(value) + 4, "end")),
    ...[...new Set([0, Math.floor(track.last / 2), track.last])].map(step => text(step, x(step), height - 6, "middle")),
    path("others", others.map(curve => `M${points(curve[0]).join("L")}`).join("")),
    ...drawn,
    ends.length ? "" : text(absent, x(track.last / 2), bottom * .4, "middle"),
  ));
}

/** Draws the entries that `data-entry` lists, or the one that is picked. A chart may fix its own signal. */
function drawCurves(block) {
  const { signal: picked, entry } = block.querySelector("form").elements;
  const chosen = (entry?.value ?? block.dataset.entry ?? "").split(" ").map(entryIndex).filter(index => index >= 0);
  const charts = [...block.querySelectorAll("figure")].map(figure => {
    const signal = figure.dataset.signal ?? picked.value;
    const track = TRACKS.get(figure.dataset.track), curveOf = row => row?.curves[signal];
    const own = chosen.map(i => ({ name: RLZOO.entries[i].name, curve: curveOf(track.rows[i]), ran: track.rows[i] }));
    const others = "others" in block.dataset ? track.rows.filter((_, i) => !chosen.includes(i)).map(curveOf).filter(Boolean) : [];
    return { box: figure.lastChild, track, signal, own, others };
  });
  // Others' spikes and bands must not set the scale, so they may run along its edge.
  const typical = curve => [...curve[0]].sort((a, b) => a - b)[curve[0].length >> 1];
  const values = signal => charts.filter(chart => chart.signal === signal)
    .flatMap(({ own, others }) => [...own.flatMap(each => each.curve?.[0] ?? []), ...others.map(typical)]);
  for (const { box, track, signal, own, others } of charts) drawChart(box, track, signal, own, others, scaleFor(signal, values(signal)));
  block.querySelector(".legend").replaceChildren(
    ...chosen.map((i, index) => element("span", { className: `line-${index}` }, RLZOO.entries[i].name)),
    charts.some(chart => chart.others.length) ? element("span", { className: "line-others" }, "other entries") : "",
  );
}

for (const block of document.querySelectorAll(".curves")) {
  block.addEventListener("change", () => drawCurves(block));
  new ResizeObserver(() => drawCurves(block)).observe(block);
}
