// What can be done with the inspected value: copy its expression, watch it, or set it.

import { button, div, EYE, h, iconButton } from "./dom.js";
import { createCopier } from "./inspector-copy.js";

/** @import { ValueDetails } from "./inspector-value.js" */
/** @import { Send } from "./screen.js" */

const PENCIL = "m2.5 13.5.8-3.3L11 2.5 13.5 5l-7.7 7.7z";

/** @param {Send} send */
export function createActions(send) {
  /** @type {ValueDetails} */
  let value;

  const copier = createCopier(send);
  const watch = iconButton(EYE, "Watch this value", () => send("watch", value.name));

  const input = h("input", { type: "text", ariaLabel: "New value", spellcheck: false });
  input.placeholder = "an element, or [1, 2, …]";
  input.title = "A list takes the place of the whole tensor, and may have another shape";
  /** @param {string} action */
  const set = (action) => send(action, [value.name, input.value]);
  const setElement = button("Set element", () => set("set_element"));
  const fillAll = button("Fill all", () => set("fill"));
  const editor = h("div", { className: "ox-editor", hidden: true }, input, setElement, fillAll);
  /** @param {boolean} open */
  const showEditor = (open) => {
    editor.hidden = !open;
    edit.ariaExpanded = String(open);
  };
  const edit = iconButton(PENCIL, "Set this value, in a new run", () => {
    showEditor(edit.ariaExpanded !== "true");
    input.focus();
    input.select();
  });
  input.onkeydown = (event) => {
    if (event.key === "Enter") set(setElement.hidden ? "fill" : "set_element");
    if (event.key !== "Escape") return;
    event.stopPropagation();
    showEditor(false);
    edit.focus();
  };

  return {
    buttons: div("ox-actions", copier.button, watch, edit),
    panels: [copier.panel, editor],
    /** @param {ValueDetails} next */
    update(next) {
      if (next.label !== value?.label || !next.editable) showEditor(false);
      value = next;
      copier.update(value.copies);
      watch.hidden = value.watched === null;
      watch.ariaPressed = String(value.watched);
      edit.hidden = !value.editable;
      setElement.hidden = !value.closeUp;
    },
  };
}
