// Copy text, also on plain http, where browsers have no clipboard API.

import { h } from "./dom.js";

/**
 * @param {string} text
 * @param {HTMLElement} near Where a helper element may be put for a moment.
 * @returns {Promise<boolean>} Whether it worked.
 */
export async function copyText(text, near) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const before = document.activeElement;
    const area = h("textarea", { value: text, readOnly: true });
    area.style.cssText = "position: fixed; opacity: 0";
    near.append(area);
    area.focus({ preventScroll: true });
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    if (before instanceof HTMLElement) before.focus();
    return copied;
  }
}
