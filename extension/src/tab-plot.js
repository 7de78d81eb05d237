// Local and total error along the run, on a logarithmic scale.

import { div, h, shape } from "./dom.js";
import { clamp } from "./numbers.js";

/** @import { Send } from "./screen.js" */

/** @typedef {number | "zero" | "inf" | null} Height An error's logarithm, or null if unknown. */

/**
 * The worst of some neighbouring findings.
 * @typedef {object} Point
 * @property {Height} total
 * @property {Height} local
 * @property {Height} tolerance
 * @property {boolean} culprit
 * @property {number} number
 * @property {string} caption
 */

/** @typedef {{points: Point[], selected: number | null}} Plot */

export const LEFT = 46;
const EDGE = 7;
const LANE = 11; // Zero and infinity lie this far beyond the ends of the scale.
const LABEL_HEIGHT = 11;
const WIDEST_BAR = 14;
const SNAP = 5; // A culprit attracts the pointer from this many pixels away.
const LEGEND = ["total", "local", "tolerance", "culprit"];

/** @param {Send} send */
export function createErrorPlot(send) {
  const canvas = shape("svg", { role: "img", "aria-label": "Local and total error along the run" });
  const caption = div("ox-errors-caption");
  const area = div("ox-errors-area", canvas, caption);
  const keys = LEGEND.map((key) => div("", h("i", { className: `ox-errors-${key}` }), key));
  const element = div("ox-errors", area, div("ox-errors-legend", ...keys));
  element.hidden = true;
  const pointer = shape("path", { class: "ox-errors-pointer" });
  /** @type {Plot} */
  let plot = { points: [], selected: null };

  const pitch = () => (area.clientWidth - LEFT) / plot.points.length;
  /** @param {number} index */
  const x = (index) => LEFT + (index + 0.5) * pitch();

  function draw() {
    if (!area.clientWidth || plot.points.length === 0) return;
    canvas.replaceChildren(...picture(plot, area.clientWidth, area.clientHeight), pointer);
  }

  /** @param {MouseEvent} event */
  function indexAt({ clientX }) {
    const at = clientX - area.getBoundingClientRect().left;
    const under = clamp(Math.floor((at - LEFT) / pitch()), 0, plot.points.length - 1);
    const near = plot.points.findIndex(({ culprit }, i) => culprit && Math.abs(x(i) - at) < SNAP);
    return plot.points[under].culprit || near < 0 ? under : near;
  }

  area.onpointermove = (event) => {
    const index = indexAt(event);
    pointer.setAttribute("d", `M${x(index)} 0V${area.clientHeight}`);
    caption.textContent = plot.points[index].caption;
  };
  area.onpointerleave = () => {
    pointer.removeAttribute("d");
    caption.textContent = "";
  };
  area.onclick = (event) => send("finding", plot.points[indexAt(event)].number);
  new ResizeObserver(draw).observe(area);
  return {
    element,
    /** @param {{plot?: Plot}} extras */
    update(extras) {
      plot = extras.plot ?? plot;
      element.hidden = plot.points.length === 0;
      draw();
    },
  };
}

/**
 * @param {Plot} plot
 * @param {number} width
 * @param {number} height
 */
function picture({ points, selected }, width, height) {
  const errors = points.flatMap(({ total, local, tolerance }) => [total, local, tolerance]);
  const { y, ticks } = scale(errors, height);
  const pitch = (width - LEFT) / points.length;
  const bar = Math.min(pitch > 4 ? pitch - 1 : pitch, WIDEST_BAR);
  const paths = { grid: "", total: "", infinite: "", tolerance: "", local: "", culprit: "" };
  /** @type {Height} */
  let limit = null;
  points.forEach(({ total, local, tolerance, culprit }, index) => {
    const x = LEFT + (index + 0.5) * pitch;
    if (total !== null) {
      const outline = `M${x - bar / 2} ${y("zero") + 1}V${y(total) - 1}h${bar}V${y("zero") + 1}z`;
      paths[total === "inf" ? "infinite" : "total"] += outline;
    }
    if (typeof tolerance === "number") limit = tolerance; // Integers have none.
    if (limit !== null) {
      paths.tolerance += `${paths.tolerance ? "L" : "M"}${x - pitch / 2} ${y(limit)}h${pitch}`;
    }
    if (culprit) paths.culprit += `M${x} ${y(local ?? "inf") - 5}l5 5l-5 5l-5-5z`;
    else if (local !== null) paths.local += `M${x} ${y(local)}h0`;
  });
  for (const [at] of ticks) paths.grid += `M${LEFT} ${Math.round(y(at)) + 0.5}H${width}`;
  const chosen = selected === null ? "" : `M${LEFT + (selected + 0.5) * pitch} 0V${height}`;
  return [
    ...ticks.map(([at, label]) => shape("text", { x: LEFT - 5, y: y(at) + 3 }, label)),
    shape("path", { class: "ox-errors-chosen", d: chosen }),
    ...Object.entries(paths).map(([key, d]) => shape("path", { class: `ox-errors-${key}`, d })),
  ];
}

/**
 * A logarithmic axis that holds these errors, with lanes for zero and infinity.
 * @param {Height[]} heights
 * @param {number} height
 */
export function scale(heights, height) {
  const finite = heights.filter((at) => typeof at === "number");
  const hasInfinity = heights.includes("inf");
  const most = finite.length > 0 ? Math.ceil(Math.max(...finite)) : 0;
  // An error far below any float's precision must not squash the rest.
  const least = Math.max(Math.floor(Math.min(...finite, most - 2)), Math.min(-18, most - 2));
  const [top, bottom] = [EDGE + (hasInfinity ? LANE : 0), height - EDGE - LANE];
  const decade = (bottom - top) / (most - least);

  /** @param {NonNullable<Height>} at */
  function y(at) {
    if (typeof at !== "number") return at === "inf" ? EDGE : bottom + LANE;
    return top + (most - Math.max(at, least)) * decade;
  }

  /** @type {[at: NonNullable<Height>, label: string][]} */
  const ticks = [["zero", "0"]];
  if (hasInfinity) ticks.push(["inf", "NaN, ∞"]);
  const stride = Math.max(Math.ceil((LABEL_HEIGHT + 2) / decade), 1);
  for (let power = most; power >= least; power -= stride) {
    ticks.push([power, power === 0 ? "1" : `1e${power}`]);
  }
  return { y, ticks };
}
