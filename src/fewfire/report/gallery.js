// Draws the gallery a page at a time. Users' text only ever enters through textContent.
"use strict";
const PAGE = 60;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const allUnits = data.frequency.map((_, unit) => unit);
const orders = {
  number: (a, b) => a - b,
  common: (a, b) => data.frequency[b] - data.frequency[a],
  rare: (a, b) => (data.frequency[a] || 2) - (data.frequency[b] || 2),
  peak: (a, b) => data.peak[b] - data.peak[a],
};
const TYPES = { u1: Uint8Array, i1: Int8Array, u2: Uint16Array, i4: Int32Array };
const searchable = [];
let listed = [];

function bytesOf(text) {
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

// One unit's numbers in a packed table.
function row(table, unit) {
  table.values ??= new TYPES[table.type](bytesOf(atob(table.bytes)).buffer);
  return [...table.values.subarray(unit * table.width, (unit + 1) * table.width)];
}

function element(tag, className = "", ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function line(label, ...children) {
  return element("p", "", element("span", "label", label), ...children);
}

function tile(sheet, index, title) {
  const { image, across, width, height } = sheet;
  const canvas = Object.assign(element("canvas"), { width, height, title });
  const [x, y] = [(index % across) * width, Math.floor(index / across) * height];
  canvas.getContext("2d").drawImage(image, x, y, width, height, 0, 0, width, height);
  return canvas;
}

function histogram(unit) {
  const bars = row(data.histogram, unit).map((height) => {
    const bar = element("i");
    bar.style.height = height ? `${Math.max(height / 2.55, 6)}%` : 0;
    return bar;
  });
  const box = element("div", "histogram", ...bars);
  box.title = "Activations other than 0. Heights are the roots of the counts.";
  return element("div", "range", `${data.low[unit]}`, box, `${data.peak[unit]}`);
}

// A unit's examples, each a list of [bytes, heat], of which the one at window.before is its subject.
function passages(unit) {
  const [tokens, heat, { length }] = [row(data.token, unit), row(data.heat, unit), data.window];
  const pairs = tokens.map((token, i) => [data.pieces[token], heat[i]]);
  return Array.from({ length: pairs.length / length }, (_, i) => pairs.slice(i * length, (i + 1) * length));
}

// Tokens that share a character become one, with the greatest of their heats.
function whole(pairs) {
  const joined = [];
  for (const [bytes, heat] of pairs.filter(([bytes]) => bytes)) {
    const last = joined.at(-1);
    if (last && /^[\x80-\xbf]/.test(bytes)) joined[joined.length - 1] = [last[0] + bytes, Math.max(last[1], heat)];
    else joined.push([bytes, heat]);
  }
  const text = (bytes) => new TextDecoder().decode(bytesOf(bytes.replace(/^[\x80-\xbf]+/, "")), { stream: true });
  return joined.map(([bytes, heat]) => [text(bytes), heat]);
}

const visible = (text) => text.replaceAll("\r", "").replaceAll("\n", "↵");

function context(pairs, unit) {
  const spans = whole(pairs).map(([text, heat]) => {
    const span = element("span", "", visible(text));
    if (heat) span.style.background = `rgb(255 150 20 / ${0.08 + (0.82 * heat) / 255})`;
    if (heat) span.title = ((data.peak[unit] * heat) / 255).toPrecision(2);
    return span;
  });
  return element("p", "context", ...spans);
}

function tokenName(token) {
  const [bytes, hex] = [bytesOf(data.pieces[token]), (byte) => byte.toString(16)];
  const text = new TextDecoder().decode(bytes);
  if (!text.trim()) return visible(text).replace(/\s/g, "␣");
  return text.includes("\ufffd") ? `‹${[...bytes].map(hex).join(" ")}›` : visible(text);
}

function tokenParts(unit) {
  const shown = passages(unit).map((pairs) => pairs[data.window.before][0] && context(pairs, unit));
  const [strong, middling] = [shown.slice(0, data.window.strong), shown.slice(data.window.strong)];
  const parts = strong.filter(Boolean);
  if (middling.some(Boolean)) parts.push(line("Middling"), ...middling.filter(Boolean));
  const names = data.promoted && row(data.promoted, unit).map((it) => element("code", "", tokenName(it)));
  return names ? [...parts, line("Promotes", ...names)] : parts;
}

function rowParts(unit) {
  const [examples, parts] = [data.examples[unit], []];
  if (data.filterSheet) {
    const tiles = examples.map((i) => tile(data.exampleSheet, i, `row ${data.shown[i]}`));
    parts.push(element("div", "tiles", tile(data.filterSheet, unit, "filter"), ...tiles));
  }
  if (data.columns?.[unit].length) {
    parts.push(line("Tracks", data.columns[unit].map(([it, r]) => `${data.names[it]} (${r})`).join(", ")));
  }
  if (data.texts) parts.push(...examples.map((i) => line(`${data.shown[i]}`, data.texts[i])));
  else if (!data.filterSheet && examples.length) parts.push(line("Top rows", examples.map((i) => data.shown[i]).join(", ")));
  return parts;
}

function similar(unit) {
  const cosines = row(data.cosine, unit);
  const links = row(data.similar, unit).flatMap((other, i) => {
    if (other === unit || cosines[i] < 20) return [];
    const link = Object.assign(element("a", "", `${other}`), { href: `#${other}` });
    return [link, element("small", "", ` ${(cosines[i] / 100).toFixed(2)}`)];
  });
  return links.length ? [line("Similar", ...links)] : [];
}

function card(unit) {
  const share = Number((100 * data.frequency[unit]).toPrecision(2));
  const rate = share ? `on ${share}% of ${data.token ? "tokens" : "rows"}` : "never fires";
  const head = element("header", "", element("strong", "", `Unit ${unit}`), element("small", "", data.isSparse ? rate : ""));
  if (share || !data.isSparse) head.append(histogram(unit));
  return element("div", "unit", head, ...(data.token ? tokenParts : rowParts)(unit), ...similar(unit));
}

function words(unit) {
  if (!data.token) {
    const names = data.columns?.[unit].map(([it]) => data.names[it]) ?? [];
    return [...names, ...(data.texts ? data.examples[unit].map((i) => data.texts[i]) : [])];
  }
  const [tokens, { before, length, strong }] = [row(data.token, unit), data.window];
  const near = Array.from({ length: strong }, (_, i) => tokens.slice(i * length + before - 1, i * length + before + 2));
  const pieces = [...near, ...(data.promoted ? row(data.promoted, unit).map((it) => [it]) : [])];
  return [new TextDecoder().decode(bytesOf(pieces.map((run) => run.map((it) => data.pieces[it]).join("")).join("\0")))];
}

function matches(unit, query) {
  if (!query || query.replace(/^unit /, "") === `${unit}`) return true;
  if (/^(unit )?\d+$/.test(query) && Number(query.replace("unit ", "")) < allUnits.length) return false;
  return (searchable[unit] ??= words(unit).join("\0").toLowerCase()).includes(query.replaceAll('"', ""));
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

// The address names a unit, so that one can be linked to, and Back leads back.
function follow() {
  byId("search").value = location.hash.slice(1);
  refresh();
  if (location.hash) byId("search").scrollIntoView();
}

function load(sheet) {
  return new Promise((onload) => {
    sheet.image = Object.assign(new Image(), { onload, src: sheet.address });
  });
}

Promise.all([data.filterSheet, data.exampleSheet].filter(Boolean).map(load)).then(() => {
  byId("search").oninput = byId("order").onchange = refresh;
  byId("more").onclick = showMore;
  onhashchange = follow;
  follow();
});
