// Controls that choose a place in something long: a page of it, or one index.

import { div, h, iconButton } from "./dom.js";
import { clamp } from "./numbers.js";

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
