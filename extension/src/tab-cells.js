// The heading and the rows of a table.

import { button, CROSS, div, EYE, h, iconButton, name, shape, verdictChip } from "./dom.js";
import { isFirstClick } from "./pointer.js";

/** @import { Send } from "./screen.js" */

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {"name" | "text" | "verdict" | "number"} kind
 * @property {number} width In pixels or, below 10, a share of the rest.
 * @property {string} hint
 * @property {[low: string, high: string] | null} ends Of the axis of a column of histograms.
 */

/**
 * @typedef {object} Histogram
 * @property {number[]} bars From 0 to 100. The first and the last lie off the axis.
 * @property {number} decades
 * @property {string} words
 */

/**
 * @typedef {string | [text: string, length: number, caption: string] | Histogram} Cell
 * @typedef {[icon: keyof typeof ICONS, label: string, command: string, target: unknown]} Action
 */

/**
 * @typedef {object} Row
 * @property {number} number
 * @property {Cell[]} cells
 * @property {string} [across] Words in place of the cells.
 * @property {string} [style]
 * @property {Action} [action]
 */

const ICONS = {
  watch: EYE,
  watched: EYE,
  remove: CROSS,
  go: "M6 3L3 6l3 3M3 6h6a3.5 3.5 0 010 7H7",
  open: "M6 4l4 4-4 4",
  close: "M4 6l4 4 4-4",
  follow: "M4 3v4a3 3 0 003 3h6M10 7l3 3-3 3",
};
const ACTION_WIDTH = 24;
const LEAST_SHARE = 24;
const NARROW = 80;
const LONG_NUMBER = 11; // Characters. A longer one may be cut short.
const LOWEST_BAR = 14;
const OFF_AXIS = 3; // The width of a histogram's first and last bar, where its axis has 100.

/**
 * Fixed columns give way a little before the table scrolls sideways.
 * @param {HTMLElement} grid
 * @param {Column[]} columns
 * @param {boolean} actions
 */
export function layOutColumns(grid, columns, actions) {
  const tracks = columns.map(({ width, kind }) => {
    if (width < 10) return { least: (width + 1) * LEAST_SHARE, most: `${width}fr` };
    const least = kind === "text" && width > NARROW ? width * 0.7 : width * 0.92;
    return { least: Math.round(least), most: `${width}px` };
  });
  if (actions) tracks.unshift({ least: ACTION_WIDTH, most: `${ACTION_WIDTH}px` });
  const template = tracks.map(({ least, most }) => `minmax(${least}px, ${most})`);
  grid.style.setProperty("--ox-columns", template.join(" "));
  grid.style.minWidth = `${tracks.reduce((sum, { least }) => sum + least, 0)}px`;
}

/**
 * @param {Column[]} columns
 * @param {[title: string, descending: boolean] | null} sort Null if the rows keep their order.
 * @param {boolean} actions
 * @param {Send} send
 */
export function headRow(columns, sort, actions, send) {
  const [sortedBy, descending] = sort ?? [];
  const cells = columns.map(({ title, kind, hint, ends }) => {
    const ariaSort = title !== sortedBy ? null : descending ? "descending" : "ascending";
    const sorter = sort ? button(title, () => send("sort_rows", title), "") : div("", title);
    sorter.title = hint || (sort ? `Sort by ${title}` : "");
    const [low, high] = (ends ?? []).map((end) => h("span", {}, end));
    const className = ends ? "ox-list-axis" : `ox-list-${kind}`;
    return h("th", { className, role: "columnheader", ariaSort }, low, sorter, high);
  });
  return h("tr", { role: "row" }, actions && h("th"), ...cells);
}

/**
 * @param {Row} row
 * @param {Column[]} columns
 * @param {boolean} actions
 * @param {Send} send
 */
export function rowView({ cells, across, style, action }, columns, actions, send) {
  const lead = h("td", { className: "ox-list-action" }, action && actionButton(action, send));
  const views = cells.map((cell, index) => cellView(cell, columns[index].kind));
  const words =
    across && h("td", { className: "ox-list-across", role: "gridcell", title: across }, across);
  const className = style ? `ox-list-${style}` : "";
  return h("tr", { role: "row", className }, actions && lead, words, ...views);
}

/**
 * In a table it is no tab stop, as there would be one in each row: Space presses it.
 * @param {Action} action
 * @param {Send} send
 */
export function actionButton([icon, label, command, target], send, tabIndex = -1) {
  const element = iconButton(ICONS[icon], label, () => {});
  element.onclick = (event) => isFirstClick(event) && send(command, target);
  element.classList.add(`ox-row-${icon}`);
  return Object.assign(element, { tabIndex });
}

/**
 * @param {Cell} cell
 * @param {Column["kind"]} kind
 */
function cellView(cell, kind) {
  const properties = { className: `ox-list-${kind}`, role: "gridcell" };
  if (Array.isArray(cell)) {
    const [text, length, caption] = cell;
    const bar = div("ox-list-bar", div("", text), div("ox-faint", caption));
    bar.style.setProperty("--ox-length", `${length * 100}%`);
    return h("td", properties, bar);
  }
  if (typeof cell !== "string") return h("td", { ...properties, title: cell.words }, spread(cell));
  if (kind === "name") return h("td", properties, name(cell));
  if (kind === "verdict") return h("td", properties, verdictChip(cell));
  return h(
    "td",
    { ...properties, title: kind === "text" || cell.length > LONG_NUMBER ? cell : "" },
    cell,
  );
}

/** @param {Histogram} histogram */
function spread({ bars, decades }) {
  /** @type {(height: number, left: number, width: number) => string} */
  const bar = (height, left, width) =>
    height ? `M${left} 100v${-Math.max(height, LOWEST_BAR)}h${width}V100z` : "";
  const inner = bars.slice(1, -1);
  const width = 100 / inner.length;
  const lines = Array.from({ length: decades + 1 }, (_, n) => `M${(100 * n) / decades} 0v100`);
  const paths = {
    "ox-spread-axis": `M0 100h100${lines.join("")}`,
    "ox-spread-exact": bar(bars[0], -2 * OFF_AXIS, OFF_AXIS),
    "ox-spread-bars": inner.map((height, n) => bar(height, n * width, width)).join(""),
    "ox-spread-beyond": bar(bars[bars.length - 1], 100 + OFF_AXIS, OFF_AXIS),
  };
  const viewBox = `${-2 * OFF_AXIS} 0 ${100 + 4 * OFF_AXIS} 100`;
  return shape(
    "svg",
    { class: "ox-spread", viewBox, preserveAspectRatio: "none", "aria-hidden": "true" },
    ...Object.entries(paths).map(([kind, d]) => shape("path", { class: kind, d })),
  );
}
