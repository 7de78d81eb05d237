// A place on the screen that is rebuilt only when its data changes, and keeps the keyboard.

import { div, fill } from "./dom.js";

/** @import { Child } from "./dom.js" */

/**
 * @template Data
 * @param {(data: Data) => Child[]} build
 */
export function slot(build) {
  const element = div("ox-slot");
  /** @type {string | undefined} */
  let shown;
  /** @param {Element} control */
  const identify = (control) => control.ariaLabel ?? control.textContent;
  return {
    element,
    /** @param {Data | null | undefined | false} data Without any, the slot is empty. */
    show(data) {
      const text = JSON.stringify(data);
      if (text === shown) return;
      shown = text;
      const active = document.activeElement;
      const focused = active && element.contains(active) && identify(active);
      // Removing an input that was typed in fires its "change", which is no choice of the user's.
      if (focused && active instanceof HTMLInputElement) active.onchange = active.onblur = null;
      fill(element, ...(data ? build(data) : []));
      if (!focused) return;
      /** @type {NodeListOf<HTMLElement>} */
      const controls = element.querySelectorAll("button, input, select");
      [...controls].find((control) => identify(control) === focused)?.focus();
    },
  };
}
