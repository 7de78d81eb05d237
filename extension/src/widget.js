// The anywidget entry point: it joins the parts of the screen to the widget's traits.

import { createControls } from "./controls.js";
import { div } from "./dom.js";
import { createGraph } from "./graph.js";
import { createInspector } from "./inspector.js";
import { betweenClicks } from "./pointer.js";
import { createTables } from "./tables.js";

/** @import { Send } from "./screen.js" */

/**
 * @typedef {object} Model
 * @property {(trait: string) => any} get
 * @property {(event: string, listener: () => void) => void} on
 * @property {(content: unknown) => void} send
 */

/**
 * Call `listener` with a trait's value, now and after each change. A part that the kernel failed
 * to render is empty, and the controls then say why.
 * @param {Model} model
 * @param {string} trait
 * @param {(value: any) => void} listener
 */
function watch(model, trait, listener) {
  const notify = () => {
    if (Object.keys(model.get(trait)).length > 0) listener(model.get(trait));
  };
  model.on(`change:${trait}`, notify);
  notify();
}

/**
 * Runs once, however many views there are. It asks for each next slice of a long move.
 * @param {{model: Model}} context
 */
function initialize({ model }) {
  /** @type {number | null} */
  let answered = null;
  watch(model, "_controls", ({ busy, slices }) => {
    // Other commands repaint too; asking again after those would queue work ahead of Pause.
    if (busy && slices !== answered) model.send({ action: "proceed" });
    answered = busy ? slices : null;
  });
}

/** @param {{model: Model, el: HTMLElement}} context */
function render({ model, el }) {
  /** @type {Send} */
  const send = (action, target) => model.send({ action, target });
  const parts = {
    _controls: createControls(send),
    _graph: createGraph(send),
    _inspector: createInspector(send),
    _tables: createTables(send),
  };
  const root = div(
    "ox-root",
    parts._controls.element,
    div("ox-main", parts._graph.element, parts._inspector.element, parts._tables.element),
  );
  // Without this, JupyterLab would take keys typed here for notebook commands.
  root.dataset.lmSuppressShortcuts = "true";
  el.classList.add("ox-host");
  el.append(root);
  const repaint = betweenClicks(root);
  for (const [trait, part] of Object.entries(parts)) {
    watch(model, trait, (content) => repaint(trait, () => part.update(content)));
  }
  return parts._graph.dispose;
}

export default { initialize, render };
