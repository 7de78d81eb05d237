// A tensor's histogram.

import { button, div, h, shape } from "./dom.js";
import { clamp, counted, roundedText } from "./numbers.js";

/**
 * @typedef {object} Histogram
 * @property {number[]} counts
 * @property {number} low
 * @property {number} high
 * @property {boolean} discrete Whether each bar is one integer.
 * @property {boolean} sampled
 */

const LOWEST_BAR = 6; // Percent of the height.
const GAP = 0.003; // Of the width.

/**
 * @param {Histogram} histogram
 * @param {() => void} readAll
 */
export function histogramView({ counts, low, high, discrete, sampled }, readAll) {
  /** @param {number} bin */
  const edge = (bin) => {
    const share = bin / counts.length;
    return roundedText(low * (1 - share) + high * share, 4);
  };
  const tallest = Math.sqrt(Math.max(...counts));
  /** @param {number} bin */
  const outline = (bin) => {
    // The square root keeps the tails visible, which is where faults are.
    const height = counts[bin] && Math.max((100 * Math.sqrt(counts[bin])) / tallest, LOWEST_BAR);
    const width = 1 - counts.length * GAP;
    return `M${bin + (1 - width) / 2} 100v${-height}h${width}V100z`;
  };
  // One path for all bars, since a step draws them anew and each element costs it time.
  const [tip, pointed] = [shape("title", {}), shape("path", {})];
  const bars = shape(
    "svg",
    { class: "ox-bins", viewBox: `0 0 ${counts.length} 100`, preserveAspectRatio: "none" },
    tip,
    shape("path", { class: "ox-every-bin", d: counts.map((_, bin) => outline(bin)).join("") }),
    pointed,
  );
  bars.onpointermove = ({ clientX }) => {
    const { left, width } = bars.getBoundingClientRect();
    const bin = clamp(Math.floor(((clientX - left) / width) * counts.length), 0, counts.length - 1);
    const range = discrete ? low + bin : `${edge(bin)} to ${edge(bin + 1)}`;
    tip.textContent = `${range}: ${counted(counts[bin])}`;
    pointed.setAttribute("d", outline(bin));
  };
  bars.onpointerleave = () => pointed.removeAttribute("d");
  const [first, last] = discrete ? [low, high] : [edge(0), edge(counts.length)];
  const caption = sampled
    ? h("span", {}, "histogram of a sample ", button("(count all)", readAll, "ox-jump"))
    : h("span", {}, "histogram");
  const labels = [h("span", {}, `${first}`), caption, h("span", {}, `${last}`)];
  return div("ox-histogram", bars, div("ox-axis", ...labels));
}
