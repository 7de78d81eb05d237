// The index of the element in focus, with a box for each axis.

import { button, div, fill, h } from "./dom.js";
import { createComplaint, createIndexBox } from "./paging.js";

/** @import { Send } from "./screen.js" */
/** @import { Slice } from "./tensor.js" */

/** @param {Send} send */
export function createIndexControls(send) {
  const [row, complaint] = [div("ox-slot"), createComplaint()];
  /** @type {number[] | null} */
  let worst = null;
  const goToWorst = button("Go to worst", () => send("focus", worst));
  const element = div("ox-index", "element", row, goToWorst, complaint);
  /** @type {{element: HTMLElement, show: (index: number) => void}[]} */
  let boxes = [];
  let [layout, place] = ["", ""];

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
    return createIndexBox(`Index on axis ${axis}`, shape[axis], choose, complaint);
  }

  return {
    element,
    /**
     * @param {Slice} slice
     * @param {number[] | null} worstIndex
     */
    update(slice, worstIndex) {
      const isTyping = row.contains(document.activeElement);
      if (place !== `${slice.index}` && !isTyping) fill(complaint);
      if (layout !== `${slice.shape}`) {
        boxes = slice.shape.map((_, axis) => createBox(slice, axis));
        fill(row, ...boxes.map((box) => box.element));
        fill(complaint);
      }
      [layout, place, worst] = [`${slice.shape}`, `${slice.index}`, worstIndex];
      for (const [axis, box] of boxes.entries()) box.show(slice.index[axis]);
      goToWorst.hidden = !worst || `${worst}` === place;
    },
  };
}
