// What can be done with the inspected value: copy its expression, watch it, or set it.

import { copyText } from "./clipboard.js";
import { button, div, EYE, fill, h, iconButton } from "./dom.js";

/** @import { ValueDetails } from "./inspector-value.js" */
/** @import { Send } from "./screen.js" */

const ICONS = {
  copy: "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
  edit: "m2.5 13.5.8-3.3L11 2.5 13.5 5l-7.7 7.7z",
};
const NOTICE_MS = 3000;

/** @param {Send} send */
export function createActions(send) {
  /** @type {ValueDetails} */
  let value;
  let hiding = 0;

  const notice = h("div", { className: "ox-copied", ariaLive: "polite" });
  const copy = iconButton(ICONS.copy, "Copy the Python expression", async () => {
    const expression = value.expression ?? "";
    const copied = await copyText(expression, notice);
    fill(
      notice,
      copied ? "Copied " : "The browser refused. Copy this: ",
      h("code", {}, expression),
    );
    clearTimeout(hiding);
    if (copied) hiding = setTimeout(() => fill(notice), NOTICE_MS);
  });
  const watch = iconButton(EYE, "Watch this value", () => send("watch", value.name));

  const input = h("input", { type: "text", ariaLabel: "New value", spellcheck: false });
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
  const edit = iconButton(ICONS.edit, "Set this value, in a new run", () => {
    showEditor(edit.ariaExpanded !== "true");
    input.focus();
    input.select();
  });
  input.onkeydown = (event) => {
    if (event.key === "Enter") set("set_element");
    if (event.key !== "Escape") return;
    event.stopPropagation();
    showEditor(false);
    edit.focus();
  };

  return {
    buttons: div("ox-actions", copy, watch, edit),
    panels: [notice, editor],
    /** @param {ValueDetails} next */
    update(next) {
      if (next.label !== value?.label) fill(notice);
      if (next.label !== value?.label || !next.editable) showEditor(false);
      value = next;
      copy.hidden = !value.expression;
      copy.title = `Copy ${value.expression}`;
      watch.hidden = value.watched === null;
      watch.ariaPressed = String(value.watched);
      edit.hidden = !value.editable;
      fillAll.hidden = value.closeUp?.axes[2] === null;
      input.placeholder = fillAll.hidden ? "new value" : `[${value.closeUp?.index.join(", ")}] =`;
    },
  };
}
