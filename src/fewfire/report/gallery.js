// Draws the gallery a page at a time. Users' text only ever enters through textContent.
"use strict";
const PAGE = 60;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const allUnits = data.frequency.map((_, unit) => unit);
const orders = {
  number: (a, b) => a - b,
  common: (a, b) => data.frequency[b] - data.frequency[a],
  rare: (a, b) => data.frequency[a] - data.frequency[b],
  peak: (a, b) => data.peak[b] - data.peak[a],
};
let listed = [];

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function tile(sheet, index, title) {
  const { image, across, width, height } = sheet;
  const canvas = Object.assign(element("canvas"), { width, height, title });
  const [x, y] = [(index % across) * width, Math.floor(index / across) * height];
  canvas.getContext("2d").drawImage(image, x, y, width, height, 0, 0, width, height);
  return canvas;
}

function topColumns(unit) {
  return data.columns[unit]
    .map((column, i) => [data.names[column], data.weights[unit][i]])
    .sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]))
    .map(([name, weight]) => `${name} (${weight < 0 ? "−" : "+"}${Math.abs(weight).toPrecision(2)})`)
    .join(", ");
}

function card(unit) {
  const box = element("div", "", "unit");
  const share = Number((100 * data.frequency[unit]).toPrecision(2));
  const examples = data.examples[unit];
  box.append(element("strong", `Unit ${unit}`));
  box.append(element("small", `active on ${share}% of rows, peak ${data.peak[unit]}`));
  if (data.filterSheet) {
    const tiles = element("div", "", "tiles");
    tiles.append(tile(data.filterSheet, unit, "filter"));
    tiles.append(...examples.map((i) => tile(data.exampleSheet, i, `row ${data.shown[i]}`)));
    box.append(tiles);
  } else {
    box.append(element("p", topColumns(unit)));
  }
  if (data.texts) {
    box.append(...examples.map((i) => element("p", `${data.shown[i]}: ${data.texts[i]}`, "quiet")));
  } else if (!data.filterSheet && examples.length) {
    box.append(element("p", `Rows (from 0): ${examples.map((i) => data.shown[i]).join(", ")}`, "quiet"));
  }
  return box;
}

function matches(unit, query) {
  const has = (text) => text.toLowerCase().includes(query);
  if (!query || /^(unit )?\d+$/.test(query)) return !query || unit === Number(query.replace("unit ", ""));
  return (
    (data.names && data.columns[unit].some((column) => has(data.names[column]))) ||
    (data.texts && data.examples[unit].some((i) => has(data.texts[i])))
  );
}

function showMore() {
  const start = byId("units").childElementCount;
  byId("units").append(...listed.slice(start, start + PAGE).map(card));
  byId("more").hidden = start + PAGE >= listed.length;
}

function refresh() {
  const query = byId("search").value.trim().toLowerCase();
  listed = allUnits.filter((unit) => matches(unit, query)).sort(orders[byId("order").value]);
  byId("count").textContent = `${listed.length} of ${allUnits.length} units`;
  byId("units").replaceChildren();
  showMore();
}

function load(sheet) {
  return new Promise((onload) => {
    sheet.image = Object.assign(new Image(), { onload, src: sheet.address });
  });
}

Promise.all([data.filterSheet, data.exampleSheet].filter(Boolean).map(load)).then(() => {
  byId("search").oninput = byId("order").onchange = refresh;
  byId("more").onclick = showMore;
  refresh();
});
