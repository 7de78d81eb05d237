// Keyboard shortcuts, and the list of them. They work only while the focus is in the widget.

import { div, h, iconButton } from "./dom.js";

/** @typedef {{keys: string, label: string, run: () => void}} Shortcut */

const HELP_ICON = "M5.5 5.5a2.5 2.5 0 1 1 3.8 2.1C8.5 8.1 8 8.6 8 9.8M8 13v.1";
const TYPED_IN = "textarea, select, input:not([type=range], [type=checkbox], [type=radio])";

/** @param {KeyboardEvent} event */
const isTyping = ({ target }) => target instanceof Element && target.matches(TYPED_IN);

/** @param {KeyboardEvent} event */
const isChord = (event) => event.ctrlKey || event.metaKey || event.altKey;

/** @param {KeyboardEvent} event */
function spelling({ key, shiftKey }) {
  return /^[a-z]$/i.test(key) ? `${shiftKey ? "Shift+" : ""}${key.toUpperCase()}` : key;
}

/**
 * Shift+Enter and its kin run the cell, as they do everywhere in a notebook.
 * @param {KeyboardEvent} event
 */
const runsTheCell = (event) =>
  event.key === "Enter" && (event.shiftKey || isChord(event)) && !isTyping(event);

/**
 * Press a chord again outside the notebook, where Ctrl+S saves but Ctrl+Backspace merges no cells.
 * @param {KeyboardEvent} event
 */
function passToApplication(event) {
  const isUnused = document.body.dispatchEvent(new KeyboardEvent(event.type, event));
  if (!isUnused) event.preventDefault();
}

/**
 * Keys that are pressed in the widget are the widget's, so that C runs on and X cuts no cell.
 * @param {HTMLElement} root
 * @param {Shortcut[]} shortcuts
 * @param {AbortSignal} signal
 */
export function listenForKeys(root, shortcuts, signal) {
  root.tabIndex = -1;
  // JupyterLab gives the focus to the cell after some clicks, such as one with Shift.
  const takeFocus = () => root.matches(":focus-within") || root.focus({ preventScroll: true });
  root.addEventListener("pointerdown", takeFocus, { capture: true });

  /** @param {KeyboardEvent} event */
  const hideFromJupyterLab = (event) => {
    const { target } = event;
    if (!(target instanceof Element && root.contains(target))) return;
    // Its cell commands match the focused element itself, so marking the root is not enough.
    for (let at = target; root.contains(at); at = /** @type {Element} */ (at.parentElement)) {
      at.toggleAttribute("data-lm-suppress-shortcuts", !runsTheCell(event));
    }
  };
  // JupyterLab listens on the document, so only the window hears a key before it does.
  window.addEventListener("keydown", hideFromJupyterLab, { capture: true, signal });

  root.addEventListener("keydown", (event) => {
    if (runsTheCell(event)) return;
    event.stopPropagation();
    if (event.defaultPrevented) return;
    if (isChord(event)) return passToApplication(event);
    const shortcut = shortcuts.find(({ keys }) => keys === spelling(event));
    if (!shortcut || isTyping(event)) return;
    event.preventDefault();
    shortcut.run();
  });
}

/** @param {Shortcut[]} shortcuts */
export function createHelp(shortcuts) {
  const toggle = (open = list.hidden === true) => {
    list.hidden = !open;
    opener.ariaExpanded = String(open);
  };
  const all = [...shortcuts, { keys: "?", label: "Show or hide this list", run: () => toggle() }];
  const rows = all.map(({ keys, label }) => div("", h("span", {}, label), h("kbd", {}, keys)));
  const list = div("ox-help", ...rows, h("p", {}, "Click anywhere in the widget to use them."));
  Object.assign(list, { role: "note", ariaLabel: "Keyboard shortcuts" });
  const opener = iconButton(HELP_ICON, "Keyboard shortcuts", () => toggle());
  opener.title = "Keyboard shortcuts (?)";
  opener.onblur = () => toggle(false);
  toggle(false);
  const close = { keys: "Escape", label: "", run: () => toggle(false) };
  return { element: div("", opener, list), shortcuts: [...all, close] };
}
