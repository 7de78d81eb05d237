// The step buttons.

import { div, iconButton } from "./dom.js";

/** @import { Controls, Position } from "./controls.js" */
/** @import { Send } from "./screen.js" */
/** @import { Shortcut } from "./shortcuts.js" */

/** @type {[move: string, label: string, keys: string, caption: string, icon: string][]} */
const MOVES = [
  ["restart", "Restart", "R", "", "M3.5 3v10M13 3L6 8l7 5z"],
  ["resume_back", "Run back", "Shift+C", "", "M11.5 2.5L3 8l8.5 5.5z"],
  ["back", "Step back", "Shift+S", "Back", "M13 8H3M7 4L3 8l4 4"],
  ["step", "Step", "S", "Step", "M3 8h10M9 4l4 4-4 4"],
  ["next", "Step over", "N", "Over", "M2 9a6 6 0 0 1 11.5-1M14 4v4.5h-4.5M8 12.5v.1"],
  ["finish", "Step out", "O", "Out", "M8 10V2M4.5 5.5L8 2l3.5 3.5M8 13.5v.1"],
  ["resume", "Run", "C", "Run", "M4.5 2.5L13 8l-8.5 5.5z"],
  ["pause", "Pause", "P", "", "M5.5 3v10M10.5 3v10"],
];

/**
 * @param {string} move
 * @param {Controls} controls
 * @param {Position} position
 */
function isPossible(move, { moving, activity, gone }, { index, done, depth }) {
  if (gone) return false;
  if (move === "pause") return activity !== "";
  if (["restart", "resume_back", "back"].includes(move)) return index > 0 && !moving;
  return !done && !moving && (move !== "finish" || depth > 0);
}

/** @param {Send} send */
export function createMoves(send) {
  const buttons = MOVES.map(([move, label, keys, caption, icon]) => {
    const press = () => button.ariaDisabled === "false" && send("move", move);
    const button = iconButton(icon, label, press, caption);
    button.title = `${label} (${keys})`;
    button.ariaKeyShortcuts = keys;
    return button;
  });
  const element = div("ox-moves", ...buttons);
  Object.assign(element, { role: "group", ariaLabel: "Moves" });
  return {
    element,
    /** @type {Shortcut[]} */
    shortcuts: MOVES.map(([, label, keys], i) => ({ keys, label, run: () => buttons[i].click() })),
    /** @param {Controls} controls */
    update(controls) {
      const { position } = controls;
      element.hidden = !position;
      // Not `disabled`, which would take the focus away, and the shortcuts with it.
      MOVES.forEach(([move], i) => {
        buttons[i].ariaDisabled = String(!position || !isPossible(move, controls, position));
      });
    },
  };
}
