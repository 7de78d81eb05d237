// A tensor's histogram.

import { button, div, h } from "./dom.js";
import { counted, roundedText } from "./numbers.js";

/**
 * @typedef {object} Histogram
 * @property {number[]} counts
 * @property {number} low
 * @property {number} high
 * @property {boolean} discrete Whether each bar is one integer.
 * @property {boolean} sampled
 */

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
  const bars = counts.map((count, bin) => {
    const range = discrete ? low + bin : `${edge(bin)} to ${edge(bin + 1)}`;
    const bar = h("div", { title: `${range}: ${counted(count)}` });
    // The square root keeps the tails visible, which is where faults are.
    const height = count ? `max(${(100 * Math.sqrt(count)) / tallest}%, 2px)` : "0px";
    bar.style.setProperty("--ox-height", height);
    return bar;
  });
  const [first, last] = discrete ? [low, high] : [edge(0), edge(counts.length)];
  const caption = sampled
    ? button("histogram of a sample", readAll, "ox-jump")
    : h("span", {}, "histogram");
  if (sampled) caption.title = "Count all elements";
  const labels = [h("span", {}, `${first}`), caption, h("span", {}, `${last}`)];
  return div("ox-histogram", div("ox-bins", ...bars), div("ox-axis", ...labels));
}
