// The error of each draft that a repair tried, against its size.

import { div, h, shape } from "./dom.js";
import { LEFT, scale } from "./tab-plot.js";

/** @import { Height } from "./tab-plot.js" */

/**
 * A size is given as its place along the axis, from 0 to 1.
 * @typedef {object} Drafts
 * @property {{place: number, error: NonNullable<Height>, isResult: boolean, caption: string}[]} points
 * @property {[place: number, label: string][]} ticks
 * @property {number} original
 * @property {NonNullable<Height>} maxError
 * @property {number | null} maxSize
 */

const RIGHT = 22;
const BELOW = 14;
const LABEL_WIDTH = 42;
const LEGEND = ["result", "tried", "goal", "original"];

export function createDraftPlot() {
  const canvas = shape("svg", { role: "img", "aria-label": "Error against size, for each draft" });
  const area = div("ox-drafts-area", canvas);
  const keys = LEGEND.map((key) => div("", h("i", { className: `ox-drafts-${key}` }), key));
  const legend = div("ox-errors-legend", h("b", {}, "Error against size"), ...keys);
  /** @type {Drafts | undefined} */
  let drafts;

  function draw() {
    if (!area.clientWidth || !drafts) return;
    canvas.replaceChildren(...picture(drafts, area.clientWidth, area.clientHeight));
  }

  new ResizeObserver(draw).observe(area);
  return {
    element: div("ox-errors ox-drafts", legend, area),
    /** @param {{drafts?: Drafts}} extras */
    update(extras) {
      drafts = extras.drafts;
      draw();
    },
  };
}

/**
 * @param {Drafts} drafts
 * @param {number} width
 * @param {number} height
 */
function picture({ points, ticks: sizes, original, maxError, maxSize }, width, height) {
  const { y, ticks } = scale([maxError, ...points.map(({ error }) => error)], height - BELOW);
  const length = width - LEFT - RIGHT;
  /** @param {number} place */
  const x = (place) => LEFT + place * length;
  /** @param {NonNullable<Height>} at */
  const level = (at) => `M${LEFT} ${Math.round(y(at)) + 0.5}h${length}`;
  /** @param {number} place */
  const upright = (place) => `M${Math.round(x(place)) + 0.5} 0V${y("zero")}`;
  const stride = Math.max(Math.ceil((LABEL_WIDTH * (sizes.length - 1)) / length), 1);
  const labelled = sizes.filter((_, index) => index % stride === 0);
  const grid = [...ticks.map(([at]) => level(at)), ...labelled.map(([place]) => upright(place))];
  const goal = level(maxError) + (maxSize === null ? "" : upright(maxSize));
  return [
    ...ticks.map(([at, label]) => shape("text", { x: LEFT - 7, y: y(at) + 3 }, label)),
    ...labelled.map(([place, label]) =>
      shape("text", { class: "ox-drafts-size", x: x(place), y: height - 5 }, label),
    ),
    shape("path", { class: "ox-errors-grid", d: grid.join("") }),
    shape("path", { class: "ox-drafts-original", d: upright(original) }),
    shape("path", { class: "ox-drafts-goal", d: goal }),
    ...points.map(({ place, error, isResult, caption }) => {
      const [kind, r] = isResult ? ["result", 5] : ["tried", 3];
      const mark = { class: `ox-drafts-${kind}`, cx: x(place), cy: y(error), r };
      return shape("circle", mark, shape("title", {}, caption));
    }),
  ];
}
