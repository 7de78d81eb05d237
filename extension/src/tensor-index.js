// The index of the element in focus, with a box for each axis.

import { button, div, fill, h } from "./dom.js";
import { createIndexBox } from "./paging.js";

/** @import { Send } from "./screen.js" */
/** @import { Slice } from "./tensor.js" */

/** @param {Send} send */
export function createIndexControls(send) {
  const [row, complaints] = [div("ox-slot"), div("ox-slot")];
  /** @type {number[] | null} */
  let worst = null;
  const goToWorst = button("Go to worst", () => send("focus", worst));
  const element = div("ox-index", "element", row, goToWorst, complaints);
  /** @type {{element: HTMLElement, complaint?: HTMLElement, show: (index: number) => void}[]} */
  let boxes = [];
  let layout = "";

  /** @type {(slice: Slice, axis: number) => (typeof boxes)[0]} */
  function createBox({ shape, reachable }, axis) {
    if (shape[axis] === 1 || reachable) {
      const text = h("span", { className: "ox-only-index" });
      return { element: text, show: (index) => fill(text, `${index}`) };
    }
    // Only this axis is sent, since the answer about another may still be on its way.
    /** @param {number} index */
    const choose = (index) =>
      send(
        "focus",
        shape.map((_, a) => (a === axis ? index : null)),
      );
    return createIndexBox(`Index on axis ${axis}`, shape[axis], choose);
  }

  return {
    element,
    /**
     * @param {Slice} slice
     * @param {number[] | null} worstIndex
     */
    update(slice, worstIndex) {
      if (layout !== `${slice.shape}`) {
        boxes = slice.shape.map((_, axis) => createBox(slice, axis));
        fill(row, ...boxes.map((box) => box.element));
        fill(complaints, ...boxes.map((box) => box.complaint));
      }
      [layout, worst] = [`${slice.shape}`, worstIndex];
      for (const [axis, box] of boxes.entries()) box.show(slice.index[axis]);
      goToWorst.hidden = !worst || `${worst}` === `${slice.index}`;
    },
  };
}
