// One tensor up close: its heat maps, the controls that choose a slice, and exact numbers.

import { button, div, facts, h, iconButton } from "./dom.js";
import { clamp } from "./heat-lens.js";
import { createHeatMaps } from "./heat-map.js";
import { slot } from "./slot.js";

/** @import { Picture } from "./heat-map.js" */
/** @import { Facts, Send } from "./screen.js" */

/**
 * @typedef {object} CloseUp
 * @property {number[]} shape
 * @property {number[]} index The element in focus.
 * @property {(number | null)[]} axes Those that show as channels, rows and columns.
 * @property {number | null} channelAxis The axis that could show as channels.
 * @property {Picture | null} picture
 * @property {{start: number[], cells: string[][], focus: Facts}} table
 */

/**
 * @typedef {Omit<CloseUp, "picture" | "table">} Slice
 * @typedef {Slice & {page: number}} PlaneControls The page of channels is 0 where none is drawn.
 * @typedef {Slice & {worst: number[] | null}} IndexControls
 * @typedef {Slice & Pick<CloseUp, "table"> & {width: number}} Numbers
 */

const CHARACTER = 6.1; // Pixels, in the table's font.
const TABLE_LINES = 5;

/** @type {Record<string, [position: number, step: number]>} */
const ARROWS = { ArrowUp: [1, -1], ArrowDown: [1, 1], ArrowLeft: [2, -1], ArrowRight: [2, 1] };

/** @param {Send} send */
export function createCloseUp(send) {
  const heatMaps = createHeatMaps(send);
  const plane = slot((/** @type {PlaneControls} */ slice) => planeControls(slice, send));
  const indices = slot((/** @type {IndexControls} */ slice) => [indexControls(slice, send)]);
  const focus = slot((/** @type {Facts} */ pairs) => [div("ox-in-focus", facts(pairs))]);
  const numbers = slot((/** @type {Numbers} */ table) => [numberTable(table, send)]);
  const grid = h("div", { tabIndex: 0, role: "group" }, numbers.element);
  grid.ariaLabel = "Exact numbers. Arrow keys move the element in focus.";
  const element = div(
    "ox-close-up",
    ...[plane, heatMaps, indices, focus].map((p) => p.element),
    grid,
  );
  /** @type {Parameters<typeof update>} */
  let shown = [null, null];
  /** @type {number[]} Ahead of the kernel's, so that no quick key press is lost. */
  let index = [];
  let width = 0;

  element.onkeydown = (event) => {
    const [closeUp] = shown;
    const isTyping = event.target instanceof Element && event.target.matches("input, select");
    if (!closeUp || isTyping || !(event.key in ARROWS) || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    const [position, step] = ARROWS[event.key];
    const axis = closeUp.axes[position];
    if (axis === null) return;
    index = index.with(axis, clamp(index[axis] + step, 0, closeUp.shape[axis] - 1));
    send("focus", index);
  };
  new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width === 0 || contentRect.width === width) return;
    width = contentRect.width;
    requestAnimationFrame(() => update(...shown));
  }).observe(element);

  /**
   * @param {CloseUp | null} closeUp
   * @param {number[] | null} worst
   */
  function update(closeUp, worst) {
    shown = [closeUp, worst];
    element.hidden = !closeUp;
    heatMaps.update(closeUp, width);
    if (!closeUp) {
      for (const part of [plane, indices, focus, numbers]) part.show(null);
      return;
    }
    const { picture, table, ...slice } = closeUp;
    const hasMany = slice.axes[2] !== null;
    // The table cuts long strings short.
    const isCut = table.cells.flat().some((text) => text.length > 24);
    index = slice.index;
    grid.hidden = !hasMany;
    plane.show(slice.axes[1] !== null && { ...slice, page: picture?.page ?? 0 });
    indices.show(hasMany && { ...slice, worst });
    focus.show((!hasMany || isCut || table.focus.length > 1) && table.focus);
    numbers.show(hasMany && { ...slice, table, width });
  }

  return { element, update };
}

/**
 * @param {PlaneControls} plane
 * @param {Send} send
 */
function planeControls(plane, send) {
  const { shape, axes, channelAxis, page } = plane;
  const toggle = button("Channels", () => send("channels", axes[0] === null));
  toggle.ariaPressed = String(axes[0] !== null);
  toggle.title = `Show a grid of all planes along axis ${channelAxis}`;
  const choosers = [axisChooser(plane, "rows", send), axisChooser(plane, "columns", send)];
  return [
    div("ox-index", ...choosers, page > 0 && channelAxis !== null && toggle),
    page > 0 && axes[0] !== null && shape[axes[0]] > page && channelPager(plane, axes[0], send),
  ];
}

/**
 * @param {IndexControls} controls
 * @param {Send} send
 */
function indexControls({ shape, index, worst }, send) {
  const inputs = index.map((i, axis) => {
    if (shape[axis] === 1) return h("span", { className: "ox-only-index" }, "0");
    return indexInput(`Index on axis ${axis}`, i, shape[axis], (to) =>
      send("focus", index.with(axis, to)),
    );
  });
  const isAway = worst?.some((i, axis) => i !== index[axis]);
  return div(
    "ox-index",
    "element",
    ...inputs,
    isAway && button("Go to worst", () => send("focus", worst)),
  );
}

/**
 * @param {Slice} slice
 * @param {"rows" | "columns"} role
 * @param {Send} send
 */
function axisChooser({ shape, axes: [, rows, columns] }, role, send) {
  const [own, other] = role === "rows" ? [rows, columns] : [columns, rows];
  const options = shape.flatMap((size, axis) =>
    size > 1 ? [h("option", { value: `${axis}`, selected: axis === own }, `axis ${axis}`)] : [],
  );
  const select = h("select", { ariaLabel: `Axis of the ${role}` }, ...options);
  select.onchange = () => {
    const chosen = Number(select.value);
    const pair = [chosen, chosen === other ? own : other];
    send("plane", role === "rows" ? pair : pair.reverse());
  };
  return h("label", {}, role, select);
}

/**
 * @param {PlaneControls} slice
 * @param {number} axis
 * @param {Send} send
 */
function channelPager({ shape, index, page }, axis, send) {
  const first = index[axis] - (index[axis] % page);
  /** @param {number} channel */
  const turnTo = (channel) => send("focus", index.with(axis, channel));
  return pager("channels", { first, page, total: shape[axis] }, turnTo);
}

/**
 * @param {string} noun
 * @param {{first: number, page: number, total: number}} range
 * @param {(first: number) => void} turnTo
 */
export function pager(noun, { first, page, total }, turnTo) {
  const earlier = iconButton("M10 3 5 8l5 5", `Earlier ${noun}`, () => turnTo(first - page));
  const later = iconButton("m6 3 5 5-5 5", `Later ${noun}`, () => turnTo(first + page));
  earlier.disabled = first === 0;
  later.disabled = first + page >= total;
  const last = Math.min(first + page, total) - 1;
  return div("ox-index", `${noun} ${first}–${last} of ${total}`, earlier, later);
}

/**
 * @param {string} label
 * @param {number} index
 * @param {number} size
 * @param {(index: number) => void} choose
 */
export function indexInput(label, index, size, choose) {
  const input = h("input", {
    type: "number",
    min: "0",
    max: String(size - 1),
    value: String(index),
    ariaLabel: label,
    title: `${label}, from 0 to ${size - 1}`,
  });
  input.style.width = `${String(size - 1).length + 4.5}ch`;
  const commit = () => {
    input.valueAsNumber = clamp(Math.trunc(input.valueAsNumber) || 0, 0, size - 1);
    choose(input.valueAsNumber);
  };
  input.onchange = commit;
  // JupyterLab cancels Enter's default action, which is what fires "change".
  input.onkeydown = ({ key }) => {
    if (key === "Enter") commit();
  };
  return input;
}

/**
 * As many columns as fit with every digit. A vector runs on from line to line.
 * @param {Numbers} numbers
 * @param {Send} send
 */
function numberTable({ shape, index, axes: [, rowAxis, columnAxis], table, width }, send) {
  const { start, cells } = table;
  const [row, column] = [rowAxis, columnAxis].map((axis) => (axis === null ? 0 : index[axis]));
  const lastColumn = start[1] + cells[0].length - 1;
  const gutter = `${rowAxis === null ? lastColumn : start[0] + cells.length - 1}`.length + 1;
  const longest = Math.max(`${lastColumn}`.length, ...cells.flat().map((text) => text.length));
  const fitting = Math.floor(
    (width - gutter * CHARACTER) / (Math.min(longest, 24) * CHARACTER + 7),
  );
  const across = clamp(fitting, 1, Math.min(cells[0].length, 10));

  /** @type {(first: number, count: number, step?: number) => number[]} */
  const run = (first, count, step = 1) => Array.from({ length: count }, (_, i) => first + i * step);
  /** @type {(r: number, c: number) => HTMLElement} */
  const cell = (r, c) => {
    const text = cells[r - start[0]][c - start[1]];
    if (text === undefined) return h("td");
    const moved = index.map((i, axis) => (axis === rowAxis ? r : axis === columnAxis ? c : i));
    const td = h("td", { title: text, onclick: () => send("focus", moved) }, text);
    td.classList.toggle("ox-selected", r === row && c === column);
    td.classList.toggle("ox-alarm", /^(NaN|-?inf)$/.test(text));
    return td;
  };
  /** @type {(head: number | string, items: HTMLElement[]) => HTMLElement} */
  const line = (head, items) => h("tr", {}, h("th", {}, `${head}`), ...items);

  let lines;
  if (rowAxis === null) {
    const total = Math.ceil(shape[columnAxis ?? 0] / across);
    const top = clamp(Math.floor(column / across) - (TABLE_LINES >> 1), 0, total - TABLE_LINES);
    lines = run(top * across, Math.min(total, TABLE_LINES), across).map((first) =>
      line(
        first,
        run(first, across).map((c) => cell(0, c)),
      ),
    );
  } else {
    const columns = run(clamp(column - (across >> 1), start[1], lastColumn + 1 - across), across);
    const rows = run(start[0], cells.length).map((r) =>
      line(
        r,
        columns.map((c) => cell(r, c)),
      ),
    );
    lines = [
      line(
        "",
        columns.map((c) => h("th", {}, `${c}`)),
      ),
      ...rows,
    ];
  }
  const element = h("table", { className: "ox-numbers" }, ...lines);
  element.style.setProperty("--ox-gutter", `${gutter}ch`);
  return element;
}
