// What the Why tab shows above its chain: the answer, and the switches.

import { button, CROSS, div, h, iconButton } from "./dom.js";
import { counted } from "./numbers.js";

/** @import { Send } from "./screen.js" */
/** @import { View } from "./tab-extras.js" */

/**
 * @typedef {object} Why A control whose entry is null is not on offer.
 * @property {string} answer
 * @property {boolean | null} difference Whether the chain follows that, or else the number.
 * @property {string | null} again The label of the button that asks anew, or goes to where it was asked.
 * @property {[count: number, shown: boolean] | null} moves The links that only move data.
 * @property {boolean | null} lit
 * @property {boolean} closes
 */

/** @type {(send: Send) => View} */
export function createWhyHeading(send) {
  const answer = h("div", { className: "ox-why-answer", role: "status" });
  const difference = button("Difference", () => send("why_again", true));
  difference.title = "Follow the terms that make it differ";
  const number = button("Number", () => send("why_again", false));
  number.title = "Follow the terms that its number comes from";
  const ways = h("div", { className: "ox-tab-choices", role: "group" }, difference, number);
  ways.ariaLabel = "What to follow";
  const again = button("", () => send("why_again", null));
  const moves = createSwitch((on) => send("show_moves", on));
  moves.label.title = "List the links that only move data, such as a Reshape";
  const lit = createSwitch((on) => send("light_path", on));
  lit.label.title = "Light the path in the graph";
  const close = iconButton(CROSS, "Close the chain", () => send("close_why"));
  return {
    element: div("ox-why", answer, div("ox-why-tools", again, ways, moves.label, lit.label, close)),
    update({ why }) {
      if (!why) return;
      answer.textContent = answer.title = why.answer;
      ways.hidden = why.difference === null;
      difference.ariaPressed = String(why.difference === true);
      number.ariaPressed = String(why.difference === false);
      again.hidden = why.again === null;
      again.textContent = why.again;
      const [count, shown = null] = why.moves ?? [0];
      moves.show(`${counted(count)} ${count === 1 ? "move" : "moves"}`, shown);
      lit.show("Path", why.lit);
      close.hidden = !why.closes;
    },
  };
}

/** @param {(on: boolean) => void} flip */
function createSwitch(flip) {
  const box = h("input", { type: "checkbox", onchange: () => flip(box.checked) });
  const caption = h("span");
  const label = h("label", {}, box, caption);
  return {
    label,
    /** @type {(text: string, on: boolean | null) => void} */
    show(text, on) {
      caption.textContent = text;
      label.hidden = on === null;
      box.checked = on === true;
    },
  };
}
