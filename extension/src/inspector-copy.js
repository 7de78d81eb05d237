// Copy Python code that gives the inspected value, or a part or a side of it.

import { copyText } from "./clipboard.js";
import { button, CROSS, div, fill, h, iconButton } from "./dom.js";

/** @import { Send } from "./screen.js" */

/**
 * @typedef {object} Copies
 * @property {Record<string, string>} sides The expression for "actual", and perhaps "expected".
 * @property {Record<string, string>} parts What follows it for "all", "slice" and "element".
 */

const ICON = "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8";

/** @param {Send} send */
export function createCopier(send) {
  /** @type {Copies | null} */
  let copies = null;
  const notice = h("div", { className: "ox-copied", ariaLive: "polite" });
  const choices = div("ox-copy-choices");
  const panel = h("div", { hidden: true }, notice, choices);
  const opener = iconButton(ICON, "Copy the Python expression", () => {
    if (!copies) return;
    const [sides, parts] = [Object.keys(copies.sides), Object.keys(copies.parts)];
    const rows = sides.map((side) => {
      const buttons = parts.map((part) => {
        const chooser = button(part, () => copy(side, part));
        chooser.ariaLabel = sides.length > 1 ? `Copy ${side}: ${part}` : `Copy ${part}`;
        return chooser;
      });
      return div("ox-index", h("span", {}, sides.length > 1 ? `Copy ${side}` : "Copy"), ...buttons);
    });
    rows[0].append(iconButton(CROSS, "Close the choices", close));
    fill(choices, ...rows);
    panel.hidden = false;
    copy("actual", "all");
  });

  function close() {
    panel.hidden = true;
  }

  /** @type {(side: string, part: string) => Promise<void>} */
  async function copy(side, part) {
    if (!copies) return;
    const text = copies.sides[side] + copies.parts[part];
    send("copy", text);
    const copied = await copyText(text, notice);
    fill(notice, copied ? "Copied " : "The browser refused. Copy this: ", h("code", {}, text));
  }

  return {
    button: opener,
    panel,
    /** @param {Copies | null} next */
    update(next) {
      if (next?.sides.actual !== copies?.sides.actual) close();
      copies = next;
      opener.hidden = !copies;
    },
  };
}
