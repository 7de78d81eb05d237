// Pictures of one tensor: its histogram, heat maps of one plane, and exact numbers.

import { colourOf, GRADIENT, SPECIAL } from "./colours.js";
import { button, div, facts, h } from "./dom.js";

/** @import { Facts, Send } from "./screen.js" */

/**
 * @typedef {object} HeatMap
 * @property {string} title
 * @property {number} rows
 * @property {number} columns
 * @property {DataView} cells Little-endian float32, row by row.
 * @property {number} limit The magnitude that gets the strongest colour.
 */

/**
 * @typedef {object} CloseUp
 * @property {number[]} shape
 * @property {number[]} index The element in focus.
 * @property {number[]} axes The tensor's axes that the plane spans: none, one or two.
 * @property {HeatMap[]} maps
 * @property {{rows: number[], columns: number[], cells: string[][], focus: Facts}} table
 */

/**
 * @typedef {object} Histogram
 * @property {number[]} counts
 * @property {number} low
 * @property {number} high
 * @property {boolean} sampled
 */

/** @param {Histogram} histogram */
export function histogramView({ counts, low, high, sampled }) {
  const tallest = Math.sqrt(Math.max(...counts));
  const bars = counts.map((count) => {
    const bar = h("div", { title: `${count}` });
    // The square root keeps the tails visible, which is where faults are.
    bar.style.height = count ? `max(${(100 * Math.sqrt(count)) / tallest}%, 2px)` : "0";
    return bar;
  });
  const middle = sampled ? "histogram of a sample" : "histogram";
  const axis = [formatLimit(low), middle, formatLimit(high)].map((text) =>
    h("span", {}, `${text}`),
  );
  return div("ox-histogram", div("ox-bars", ...bars), div("ox-axis", ...axis));
}

/**
 * @param {CloseUp} closeUp
 * @param {number[] | null} worst
 * @param {Send} send
 */
export function closeUpView(closeUp, worst, send) {
  const { shape, axes, index, maps, table } = closeUp;
  if (axes.length === 0) return facts(table.focus);
  const [rowAxis, columnAxis] = axes.length === 2 ? axes : [-1, axes[0]];
  const plane = {
    rows: shape[rowAxis] ?? 1,
    columns: shape[columnAxis],
    row: index[rowAxis] ?? 0,
    column: index[columnAxis],
    /** @type {(row: number, column: number) => void} */
    focusOn(row, column) {
      const moved = index.map((i, a) => (a === rowAxis ? row : a === columnAxis ? column : i));
      send("focus", moved);
    },
  };
  const isAway = worst?.some((i, axis) => i !== index[axis]);
  return div(
    "ox-close-up",
    maps.length > 0 && div("ox-maps", ...maps.map((map) => heatMapView(map, plane))),
    div(
      "ox-index",
      "element",
      ...index.map((_, axis) => indexInput(closeUp, axis, send)),
      isAway && button("Go to worst", () => send("focus", worst)),
    ),
    table.focus.length > 1 && facts(table.focus),
    numberTable(table, plane),
  );
}

/**
 * @typedef {object} Plane
 * @property {number} rows
 * @property {number} columns
 * @property {number} row
 * @property {number} column
 * @property {(row: number, column: number) => void} focusOn
 */

/**
 * @param {CloseUp} closeUp
 * @param {number} axis
 * @param {Send} send
 */
function indexInput({ shape, index }, axis, send) {
  const input = h("input", {
    type: "number",
    min: "0",
    max: String(shape[axis] - 1),
    value: String(index[axis]),
    disabled: shape[axis] === 1,
    ariaLabel: `Index on axis ${axis}`,
    title: `Axis ${axis}, of size ${shape[axis]}`,
  });
  input.style.width = `${String(shape[axis]).length + 5}ch`;
  const commit = () => {
    const moved = index.map((i, a) => (a === axis ? input.valueAsNumber || 0 : i));
    send("focus", moved);
  };
  input.onchange = commit;
  // JupyterLab cancels Enter's default action, which is what fires "change".
  input.onkeydown = ({ key }) => {
    if (key === "Enter") commit();
  };
  return input;
}

/**
 * @param {HeatMap} map
 * @param {Plane} plane
 */
function heatMapView({ title, rows, columns, cells, limit }, plane) {
  /** @param {number} cell */
  const valueAt = (cell) => cells.getFloat32(4 * cell, true);
  const image = new ImageData(columns, rows);
  const special = new Set();
  for (let cell = 0; cell < rows * columns; cell++) {
    const value = valueAt(cell);
    image.data.set([...colourOf(value, limit), 255], 4 * cell);
    if (!Number.isFinite(value)) special.add(Number.isNaN(value) ? "NaN" : "inf");
  }
  const canvas = h("canvas", { width: columns, height: rows, role: "img", ariaLabel: title });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  const height = Math.min(Math.max(rows * 14, 22), 104);
  canvas.style.height = `${height}px`;

  /** @param {MouseEvent} event */
  const under = ({ offsetX, offsetY }) => {
    /** @type {(share: number, size: number) => number} */
    const at = (share, size) => Math.min(Math.max(Math.floor(share * size), 0), size - 1);
    const row = at(offsetY / canvas.clientHeight, plane.rows);
    const column = at(offsetX / canvas.clientWidth, plane.columns);
    const cell = at(row / plane.rows, rows) * columns + at(column / plane.columns, columns);
    return { row, column, value: valueAt(cell) };
  };
  const isPooled = rows < plane.rows || columns < plane.columns;
  canvas.onmousemove = (event) => {
    const { row, column, value } = under(event);
    const place = `${isPooled ? "most extreme near " : ""}[${row}, ${column}]`;
    canvas.title = `${place}: ${Number(value.toPrecision(6))}`;
  };
  canvas.onclick = (event) => {
    const { row, column } = under(event);
    plane.focusOn(row, column);
  };

  const ring = div("ox-ring");
  ring.style.left = `${(100 * (plane.column + 0.5)) / plane.columns}%`;
  ring.style.top = `${(100 * (plane.row + 0.5)) / plane.rows}%`;
  const key = div("ox-key", swatch(GRADIENT, "ox-ramp"), `±${formatLimit(limit)}`);
  for (const kind of special) key.append(h("span", {}, swatch(`rgb(${SPECIAL[kind]})`), kind));
  const picture = div("ox-map", canvas, ring);
  // An image keeps its proportions where there is room.
  picture.style.maxWidth = `${Math.max((height * plane.columns) / plane.rows, 104)}px`;
  return h("figure", {}, h("figcaption", {}, title), picture, key);
}

/** @param {number} limit */
function formatLimit(limit) {
  const isPlain = limit === 0 || (Math.abs(limit) >= 0.01 && Math.abs(limit) < 1e4);
  return isPlain ? Number(limit.toPrecision(2)) : limit.toExponential(1);
}

/** @param {string} background */
function swatch(background, className = "") {
  const element = h("i", { className });
  element.style.background = background;
  return element;
}

/**
 * @param {CloseUp["table"]} table
 * @param {Plane} plane
 */
function numberTable({ rows, columns, cells }, plane) {
  const head = h("tr", {}, h("th"), ...columns.map((column) => h("th", {}, `${column}`)));
  const body = rows.map((row, r) => {
    const numbers = columns.map((column, c) => {
      const className = row === plane.row && column === plane.column ? "ox-selected" : "";
      const text = cells[r][c];
      return h("td", { className, title: text, onclick: () => plane.focusOn(row, column) }, text);
    });
    return h("tr", {}, h("th", {}, plane.rows > 1 && `${row}`), ...numbers);
  });
  return h("table", { className: "ox-numbers" }, head, ...body);
}
