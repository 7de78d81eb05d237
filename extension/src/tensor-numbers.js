// The table of exact numbers around the element in focus.

import { h } from "./dom.js";
import { clamp } from "./numbers.js";

/** @import { Send } from "./screen.js" */
/** @import { CloseUp, Slice } from "./tensor.js" */

/** @typedef {Slice & Pick<CloseUp, "table"> & {width: number}} Numbers */

const CHARACTER = 6.1; // Pixels, in the table's font.
const TABLE_LINES = 5;

/**
 * As many columns as fit with every digit. A vector runs on from line to line.
 * @param {Numbers} numbers
 * @param {Send} send
 */
export function numberTable({ shape, index, axes, reachable, table, width }, send) {
  const [, rowAxis, columnAxis] = axes;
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
    const td = h("td", { title: text }, text);
    if (!reachable || reachable.some((other) => `${other}` === `${moved}`)) {
      td.onclick = () => send("focus", moved);
      td.className = "ox-reachable";
    }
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
