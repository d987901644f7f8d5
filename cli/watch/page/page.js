// Draws status.json once a second. Text from the job is only ever set as textContent, and only where it has changed.
"use strict";

const card = { width: 200, gapX: 84, gapY: 20 };
const rateSeconds = 10; // the longest span that a slow rate is measured over
const waitingSeconds = 2; // an output that takes longer for one commit is shown as waiting
const byId = (id) => document.getElementById(id);
const count = (n) => Math.round(n).toLocaleString("en");
const rate = (n) => (n > 0 && n < 10 ? String(Number(n.toPrecision(2))) : count(n));

const cards = new Map();
let samples = []; // the latest statuses of this run, oldest first
let ended = false;
let zoom = null; // null fits the graph to the window

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return byId("links").appendChild(element);
}

// perSecond returns how fast a figure grows, or null if that is not known. A few rows need a longer span to show their rate.
function perSecond(name, key) {
  const latest = samples.at(-1);
  const since = (earlier) => (latest.components[name][key] ?? 0) - (earlier.components[name]?.[key] ?? 0);
  if (ended || samples.length < 2) return null;
  const earlier = key.startsWith("rows") && since(samples[0]) < 100 ? samples[0] : samples.at(-2);
  return Math.max(0, since(earlier)) / (latest.seconds - earlier.seconds);
}

// layOut puts each component one column right of its furthest input, and keeps the lane of a link that skips columns
// free of cards. Subjobs stand below each other.
function layOut(status) {
  const places = new Map();
  const taken = new Set();
  let rows = 0;
  for (const name of status.order) {
    const isSubjob = status.components[name].role === "subjob";
    const inputs = status.links.filter((link) => link.to === name && !isSubjob).map((link) => places.get(link.from));
    const column = Math.max(-1, ...inputs.map((place) => place.column)) + 1;
    let row = inputs.length ? Math.min(...inputs.map((place) => place.row)) : isSubjob ? rows : 0;
    const first = Math.min(column - 1, ...inputs.map((place) => place.column)) + 1;
    const lane = () => Array.from({ length: column - first + 1 }, (_, i) => `${first + i},${row}`);
    while (lane().some((cell) => taken.has(cell))) row++;
    lane().forEach((cell) => taken.add(cell));
    places.set(name, { column, row, isSubjob });
    rows = Math.max(rows, row + 1);
  }
  const height = Math.max(...status.order.map((name) => cards.get(name).offsetHeight));
  for (const place of places.values()) {
    Object.assign(place, { x: 2 + place.column * (card.width + card.gapX), y: 2 + place.row * (height + card.gapY), height });
  }
  return places;
}

function drawLinks(status, places) {
  byId("links").replaceChildren();
  const labels = new Map();
  for (const link of status.links) {
    const [from, to] = [places.get(link.from), places.get(link.to)];
    if (to.isSubjob) continue;
    const [x1, y1, y2] = [from.x + card.width, from.y + 30, to.y + 30];
    const [middle, bendEnd] = [x1 + card.gapX / 2, x1 + card.gapX];
    const kind = link.port === "reject" ? "reject" : perSecond(link.to, "rows_in") > 0 ? "flowing" : "";
    shape("path", { class: `link ${kind}`, d: `M${x1} ${y1} C${middle} ${y1} ${middle} ${y2} ${bendEnd} ${y2} H${to.x}` });
    const shown = labels.get(to) ?? [];
    if (link.port && !shown.includes(link.port)) {
      shape("text", { x: to.x - 4, y: y2 + 16 + 14 * shown.length, "text-anchor": "end" }, link.port.slice(0, 12));
      labels.set(to, [...shown, link.port]);
    }
  }
}

function newCard(name) {
  const element = byId("graph").appendChild(document.createElement("div"));
  for (const part of ["name", "type", "from", "rate", "counts", "load", "bar"]) {
    element.appendChild(document.createElement("div")).className = part;
  }
  cards.set(name, element);
  return element;
}

const isWaiting = (component) => component.role === "sink" && component.waiting_seconds > waitingSeconds;

function fillCard(status, name) {
  const now = status.components[name];
  const element = cards.get(name) ?? newCard(name);
  const subjob = status.subjobs?.find((other) => other.name === name);
  const flawed = now.rejected + now.dropped + now.nulled > 0;
  const state = now.retrying ? "retrying" : isWaiting(now) ? "waiting" : flawed ? "rejecting" : "";
  element.className = `card ${now.role} ${state} ${["failed", "skipped"].includes(subjob?.status) ? subjob.status : ""}`;
  const rows = perSecond(name, "rows_out");
  // An input shows backpressure, and the others how much of the time they work.
  const isInput = now.role === "source";
  const share = Math.min(1, isInput ? perSecond(name, "blocked_seconds") : perSecond(name, "busy_seconds") + perSecond(name, "serial_seconds"));
  const load = isWaiting(now) ? `waiting for ${count(now.waiting_seconds)} s` : `${isInput ? "held back" : "busy"} ${Math.round(100 * share)}%`;
  const inputs = status.links.filter((link) => link.to === name).map((link) => [link.from, link.port].filter(Boolean).join("."));
  const texts = {
    name,
    type: now.type + (now.lag ? ` · lag ${count(now.lag)}` : ""),
    from: inputs.length && !subjob ? `from ${inputs.join(", ")}` : "",
    rate: subjob?.status ?? (rows === null ? "–" : `${rate(rows)} rows/s`),
    counts: `${count(now.rows_out)} out` + (now.rejected ? ` · ${count(now.rejected)} rejected` : ""),
    load: rows === null || now.role === "subjob" ? "\u00a0" : load,
  };
  for (const [part, text] of Object.entries(texts)) setText(element.querySelector(`.${part}`), text);
  element.querySelector(".bar").style.width = `${100 * share}%`;
}

function drawGraph(status) {
  status.order.forEach((name) => fillCard(status, name));
  const places = layOut(status);
  let [width, height] = [0, 0];
  for (const [name, place] of places) {
    Object.assign(cards.get(name).style, { left: `${place.x}px`, top: `${place.y}px` });
    [width, height] = [Math.max(width, place.x + card.width + 2), Math.max(height, place.y + place.height + 2)];
  }
  for (const id of ["graph", "links"]) Object.assign(byId(id).style, { width: `${width}px`, height: `${height}px` });
  const smallestFit = 0.6; // below this the text cannot be read
  byId("graph").style.zoom = zoom ?? Math.min(1, Math.max(smallestFit, byId("drawing").clientWidth / width));
  drawLinks(status, places);
}

function fillTable(id, header, rows) {
  const table = byId(id);
  table.closest("section").hidden = rows.length === 0;
  while (table.rows.length > rows.length + 1) table.deleteRow(-1);
  [header, ...rows].forEach((cells, index) => {
    const row = table.rows[index] ?? table.insertRow();
    cells.forEach((text, column) => setText(row.cells[column] ?? row.appendChild(document.createElement(index ? "td" : "th")), text));
  });
}

function drawTables(status) {
  fillTable("faults", ["Component", "What", "Example"], status.order.flatMap((name) => {
    const c = status.components[name];
    return [
      c.retrying && [name, "retrying", c.retrying],
      ...(c.reject_reasons ?? []).map((reason) => [name, `${count(reason.count)} rejected`, reason.example]),
      c.dropped && [name, `${count(c.dropped)} dropped`, ""],
      c.nulled && [name, `${count(c.nulled)} nulled`, ""],
    ].filter(Boolean);
  }));
  const pools = Object.entries(status.pools).filter(([, executors]) => executors);
  const executors = (pools[0]?.[1] ?? []).map((_, index) => `Executor ${index}`);
  const use = (pool) => `${pool.open - pool.idle} in use, ${pool.idle} idle`;
  fillTable("pools", ["Connection", "Opened", "Evicted", "Waits", ...executors], pools.map(([name, each]) => {
    const totals = status.connections[name];
    return [name, ...[totals.opened, totals.evicted, totals.waits].map(count), ...each.map(use)];
  }));
}

function setState(text, tone, cause) {
  setText(byId("status"), text);
  byId("status").className = `badge ${tone}`;
  byId("cause").hidden = !cause;
  setText(byId("cause"), cause ?? "");
}

function drawHeader(status) {
  document.title = `${status.job} · jobrun`;
  setText(byId("job"), status.job);
  setText(byId("elapsed"), `${count(status.seconds)} s since ${new Date(status.started).toLocaleString()}`);
  const retrying = status.order.find((name) => status.components[name].retrying);
  const waiting = status.order.find((name) => isWaiting(status.components[name]));
  const tone = { running: "good", ok: "good", failed: "bad" }[status.status] ?? "";
  if (ended) setState(`ended: ${status.status}`, tone, status.error);
  else if (retrying) setState(`${status.status}, but retrying`, "bad", `${retrying}: ${status.components[retrying].retrying}`);
  else if (waiting) setState(`${status.status}, but waiting for ${waiting}`, "");
  else setState(status.status, tone);
}

function draw(status) {
  status.links ??= [];
  ended = !["starting", "running", "draining", "standby"].includes(status.status);
  samples = [...samples.filter((earlier) => earlier.run_id === status.run_id && status.seconds - earlier.seconds <= rateSeconds), status];
  document.querySelector("main").classList.remove("stale");
  drawHeader(status);
  drawGraph(status);
  drawTables(status);
}

async function refresh() {
  const status = await fetch("status.json", { signal: AbortSignal.timeout(2500) }).then((response) => response.json()).catch(() => null);
  setTimeout(refresh, 1000);
  if (status) return draw(status);
  if (ended) return;
  const since = samples.length ? ` since second ${count(samples.at(-1).seconds)}; these figures are old` : "";
  setState(`not answering${since}`, "bad");
  document.querySelector("main").classList.add("stale");
}

function setZoom(factor) {
  zoom = factor && Number(byId("graph").style.zoom) * factor;
  if (samples.length) drawGraph(samples.at(-1));
}

byId("smaller").onclick = () => setZoom(0.8);
byId("larger").onclick = () => setZoom(1.25);
byId("fit").onclick = () => setZoom(null);
refresh();
