// The links from the selected value to its producer and its readers, and the way back.

import { button, div, h, name } from "./dom.js";
import { isFirstClick } from "./pointer.js";
import { slot } from "./slot.js";

/** @import { Send } from "./screen.js" */

/** @typedef {{label: string, remark: string, target: unknown}} Link */

/**
 * @typedef {object} Links
 * @property {Link[]} from
 * @property {Link[]} to
 * @property {number} unlisted How many more readers there are.
 * @property {string | null} back Where the latest link was followed from.
 */

/** @param {Send} send */
export function createLinks(send) {
  /** @param {Link} link */
  function linkView({ label, remark, target }) {
    const element = h("button", { type: "button" }, name(label), remark && h("i", {}, remark));
    element.onclick = (event) => isFirstClick(event) && send("follow", target);
    return element;
  }

  /**
   * @param {string} title
   * @param {Link[]} links
   */
  function line(title, links, unlisted = 0) {
    if (links.length === 0) return [];
    const more = unlisted > 0 && div("ox-faint", `and ${unlisted} more`);
    const list = h("div", { role: "group", ariaLabel: title }, ...links.map(linkView), more);
    return [div("ox-faint", title), list];
  }

  /** @param {string} label */
  function wayBack(label) {
    const element = button("", () => send("go_back"), "");
    element.append(name(label));
    return [div("ox-faint", "Back to"), h("div", { role: "group", ariaLabel: "Back to" }, element)];
  }

  return slot((/** @type {Links} */ { from, to, unlisted, back }) => [
    div(
      "ox-links",
      ...(back === null ? [] : wayBack(back)),
      ...line("Made by", from),
      ...line("Read by", to, unlisted),
    ),
  ]);
}
