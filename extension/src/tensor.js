// One tensor up close: its heat maps, the controls that choose a slice, and exact numbers.

import { button, div, facts, h } from "./dom.js";
import { createHeatMaps } from "./heat-map.js";
import { clamp } from "./numbers.js";
import { pager } from "./paging.js";
import { slot } from "./slot.js";
import { createIndexControls } from "./tensor-index.js";
import { numberTable } from "./tensor-numbers.js";

/** @import { Picture } from "./heat-map.js" */
/** @import { Facts, Send } from "./screen.js" */
/** @import { Numbers } from "./tensor-numbers.js" */

/**
 * @typedef {object} CloseUp
 * @property {number[]} shape
 * @property {number[]} index The element in focus.
 * @property {(number | null)[]} axes Those that show as channels, rows and columns.
 * @property {number | null} channelAxis The axis that could show as channels.
 * @property {boolean} inColour Whether its three channels are drawn as red, green and blue.
 * @property {number[][] | null} reachable In a report, the only elements that can get the focus.
 * @property {Picture | null} picture
 * @property {{start: number[], cells: string[][], focus: Facts}} table
 */

/**
 * @typedef {Omit<CloseUp, "picture" | "table">} Slice
 * @typedef {Slice & {page: number}} PlaneControls The page of channels is 0 where none is drawn.
 */

/** @type {Record<string, [position: number, step: number]>} */
const ARROWS = { ArrowUp: [1, -1], ArrowDown: [1, 1], ArrowLeft: [2, -1], ArrowRight: [2, 1] };

/**
 * @param {Send} send
 * @param {HTMLElement} why The button for the element in focus.
 */
export function createCloseUp(send, why) {
  const heatMaps = createHeatMaps(send);
  const plane = slot((/** @type {PlaneControls} */ slice) => planeControls(slice, send));
  const indices = createIndexControls(send);
  const focus = slot((/** @type {Facts} */ pairs) => [div("ox-in-focus", facts(pairs))]);
  const numbers = slot((/** @type {Numbers} */ table) => [numberTable(table, send)]);
  const grid = h("div", { tabIndex: 0, role: "group" }, numbers.element);
  grid.ariaLabel = "Exact numbers";
  const element = div(
    "ox-close-up",
    plane.element,
    heatMaps.element,
    div("ox-element", indices.element, why),
    focus.element,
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
    if (!closeUp || closeUp.reachable || isTyping || !(event.key in ARROWS) || event.altKey) return;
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
      for (const part of [plane, focus, numbers]) part.show(null);
      return;
    }
    const { picture, table, ...slice } = closeUp;
    const hasMany = slice.axes[2] !== null;
    // The table cuts long strings short.
    const isCut = table.cells.flat().some((text) => text.length > 24);
    index = slice.index;
    for (const part of [grid, heatMaps.maps])
      part.ariaDescription = slice.reachable ? null : "Arrow keys move the element in focus.";
    grid.hidden = indices.element.hidden = !hasMany;
    element.classList.toggle("ox-fixed", !!slice.reachable);
    plane.show(slice.axes[1] !== null && { ...slice, page: picture?.page ?? 0 });
    indices.update(slice, worst);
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
  const { shape, axes, channelAxis, inColour, page, reachable } = plane;
  if (reachable) return [div("ox-index", `rows: axis ${axes[1]}, columns: axis ${axes[2]}`)];
  const choosers = [axisChooser(plane, "rows", send), axisChooser(plane, "columns", send)];
  if (page === 0 || channelAxis === null) return [div("ox-index", ...choosers)];
  const isGrid = axes[0] !== null && !inColour;
  const grid = button("Channels", () => send("channels", !isGrid));
  grid.ariaPressed = String(isGrid);
  grid.title = `Show a grid of all planes along axis ${channelAxis}`;
  const rgb = button("RGB", () => send("rgb", !inColour));
  rgb.ariaPressed = String(inColour);
  rgb.title = `Draw the planes along axis ${channelAxis} as red, green and blue`;
  return [
    div("ox-index", ...choosers, grid, shape[channelAxis] === 3 && rgb),
    isGrid && shape[channelAxis] > page && channelPager(plane, channelAxis, send),
  ];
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
