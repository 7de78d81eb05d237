// Controls that choose a place in something long: a page of it, or one index.

import { div, fill, h, iconButton } from "./dom.js";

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
 * A box for one index. It outlives repaints, so that none disturbs what is being typed.
 * @param {string} label
 * @param {number} size
 * @param {(index: number) => void} choose
 */
export function createIndexBox(label, size, choose) {
  const range = `from 0 to ${size - 1}`;
  const limits = { min: "0", max: String(size - 1), required: true };
  const input = h("input", { type: "number", ...limits, ariaLabel: label });
  input.title = `${label}, ${range}`;
  input.style.width = `${String(size - 1).length + 4.5}ch`;
  const complaint = h("div", { className: "ox-complaint", role: "status" });
  let [shown, isTyped] = ["", false];

  function restore() {
    if (input.value === shown) return;
    input.value = shown;
    if (input === document.activeElement) input.select(); // As Tab left it.
  }
  function commit() {
    if (!isTyped) return;
    isTyped = false;
    const { valid } = input.validity;
    const typed = input.value && `, not ${input.value}`;
    fill(complaint, !valid && `${label} is a whole number ${range}${typed}.`);
    if (valid) choose(input.valueAsNumber);
    else restore();
  }
  input.oninput = () => {
    isTyped = true;
  };
  input.onchange = input.onblur = commit;
  // JupyterLab cancels Enter's default action, which is what fires "change".
  input.onkeydown = ({ key }) => {
    if (key === "Enter") commit();
  };
  return {
    element: input,
    /** Says why what was typed has been refused. */
    complaint,
    /** @param {number} index */
    show(index) {
      if (shown !== String(index)) fill(complaint);
      shown = String(index);
      if (!isTyped) restore();
    },
  };
}
