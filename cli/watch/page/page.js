// Draws status.json once a second. Text from the job is only ever set as textContent.
"use strict";

const card = { width: 190, height: 112, gapX: 64, gapY: 20 };
const byId = (id) => document.getElementById(id);
const count = (n) => Math.round(n).toLocaleString("en");
const shorten = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);

function shape(parent, tag, attributes, text) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

// layOut puts each component one column right of its furthest input, and keeps the
// lane of a link that skips columns free of cards.
function layOut(status) {
  const places = new Map();
  const taken = new Set();
  for (const name of status.order) {
    const inputs = status.links.filter((link) => link.to === name).map((link) => places.get(link.from));
    const column = Math.max(-1, ...inputs.map((place) => place.column)) + 1;
    let row = inputs.length ? Math.min(...inputs.map((place) => place.row)) : 0;
    const first = Math.min(column - 1, ...inputs.map((place) => place.column)) + 1;
    const lane = () => Array.from({ length: column - first + 1 }, (_, i) => `${first + i},${row}`);
    while (lane().some((cell) => taken.has(cell))) row++;
    lane().forEach((cell) => taken.add(cell));
    places.set(name, { column, row, x: 2 + column * (card.width + card.gapX), y: 2 + row * (card.height + card.gapY) });
  }
  return places;
}

function drawLink(svg, link, from, to, flowing) {
  const [x1, y1, y2] = [from.x + card.width, from.y + card.height / 2, to.y + card.height / 2];
  const [middle, bendEnd] = [x1 + card.gapX / 2, x1 + card.gapX];
  const kind = link.port === "reject" ? "reject" : flowing ? "flowing" : "";
  shape(svg, "path", { class: `link ${kind}`, d: `M${x1} ${y1} C${middle} ${y1} ${middle} ${y2} ${bendEnd} ${y2} H${to.x}` });
  shape(svg, "text", { class: "faint", x: to.x - 4, y: y2 > y1 ? y2 + 15 : y2 - 6, "text-anchor": "end" }, shorten(link.port, 9));
}

function drawCard(svg, name, now, perSecond, place) {
  const state = now.retrying ? "retrying" : now.rejected + now.dropped + now.nulled > 0 ? "rejecting" : "";
  const group = shape(svg, "g", { class: state, transform: `translate(${place.x} ${place.y})` });
  shape(group, "title", {}, name);
  shape(group, "rect", { class: "card", width: card.width, height: card.height, rx: 8 });
  shape(group, "text", { class: "name", x: 12, y: 21 }, shorten(name, 18));
  shape(group, "text", { class: "faint", x: 12, y: 37 }, now.type + (now.lag ? ` · lag ${count(now.lag)}` : ""));
  shape(group, "text", { class: "rate", x: 12, y: 60 }, `${count(perSecond("rows_out"))} rows/s`);
  shape(group, "text", { class: "faint", x: 12, y: 77 }, `${count(now.rows_out)} out` + (now.rejected ? ` · ${count(now.rejected)} rejected` : ""));
  // An input shows backpressure, and the others how much of the time they work.
  const isInput = now.role === "source";
  const share = Math.min(1, isInput ? perSecond("blocked_seconds") : perSecond("busy_seconds") + perSecond("serial_seconds"));
  const track = { x: 108, y: 92, height: 6, rx: 3 };
  shape(group, "text", { class: "faint", x: 12, y: 99 }, `${isInput ? "held back" : "busy"} ${Math.round(100 * share)}%`);
  shape(group, "rect", { ...track, class: "track", width: 70 });
  shape(group, "rect", { ...track, class: isInput ? "held" : "busy", width: 70 * share });
}

function drawGraph(status, earlier) {
  const seconds = status.seconds - (earlier?.seconds ?? 0);
  const perSecond = (name) => (key) => Math.max(0, (status.components[name][key] ?? 0) - (earlier?.components[name][key] ?? 0)) / seconds;
  const svg = byId("graph");
  const places = layOut(status);
  svg.replaceChildren();
  svg.setAttribute("width", Math.max(...[...places.values()].map((place) => place.x)) + card.width + 2);
  svg.setAttribute("height", Math.max(...[...places.values()].map((place) => place.y)) + card.height + 2);
  for (const link of status.links) drawLink(svg, link, places.get(link.from), places.get(link.to), perSecond(link.to)("rows_in") > 0);
  for (const [name, place] of places) drawCard(svg, name, status.components[name], perSecond(name), place);
}

function fillTable(id, header, rows) {
  const table = byId(id);
  table.parentElement.hidden = rows.length === 0;
  table.replaceChildren();
  [header, ...rows].forEach((cells, index) => {
    const row = table.insertRow();
    for (const cell of cells) row.appendChild(document.createElement(index ? "td" : "th")).textContent = cell;
  });
}

function drawTables(status) {
  fillTable("faults", ["Component", "What", "Latest"], status.order.flatMap((name) => {
    const c = status.components[name];
    return [
      c.retrying && [name, "retrying", c.retrying],
      c.rejected && [name, `${count(c.rejected)} rejected`, c.last_reject],
      c.dropped && [name, `${count(c.dropped)} dropped`, ""],
      c.nulled && [name, `${count(c.nulled)} nulled`, ""],
    ].filter(Boolean);
  }));
  const pools = Object.entries(status.pools).filter(([, executors]) => executors);
  const executors = (pools[0]?.[1] ?? []).map((_, index) => `Executor ${index}`);
  fillTable("pools", ["Connection", "Opened", "Evicted", "Waits", ...executors], pools.map(([name, executors]) => {
    const totals = status.connections[name];
    return [name, ...[totals.opened, totals.evicted, totals.waits].map(count), ...executors.map((pool) => `${pool.open - pool.idle} in use, ${pool.idle} idle`)];
  }));
}

function setStatus(text) {
  byId("status").textContent = text;
  byId("status").classList.toggle("running", text === "running");
}

async function refresh(earlier) {
  const status = await fetch("status.json").then((response) => response.json()).catch(() => null);
  setTimeout(refresh, 1000, status ?? earlier);
  if (!status) return setStatus("not answering");
  document.title = `${status.job} · jobrun`;
  byId("job").textContent = status.job;
  byId("elapsed").textContent = `${count(status.seconds)} s since ${new Date(status.started).toLocaleString()}`;
  setStatus(status.status);
  drawGraph(status, earlier?.run_id === status.run_id ? earlier : undefined);
  drawTables(status);
}

refresh();
