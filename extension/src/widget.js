// The anywidget entry point: it joins the parts of the screen to the widget's traits.

import { createConnection, watchKernel } from "./connection.js";
import { createControls } from "./controls.js";
import { div, h } from "./dom.js";
import { createGraph } from "./graph.js";
import { createInspector } from "./inspector.js";
import { patched } from "./patches.js";
import { betweenClicks } from "./pointer.js";
import { listenForKeys } from "./shortcuts.js";
import { createTables } from "./tables.js";

/**
 * @typedef {object} Model
 * @property {(trait: string) => any} get
 * @property {(trait: string, value: object) => void} set Changes it in the browser only.
 * @property {(event: string, listener: () => void) => void} on
 * @property {(event: string, listener: () => void) => void} off
 * @property {(content: unknown) => void} send
 * @property {{kernel?: any}} [widget_manager]
 */

const REST_MS = 400;

/**
 * Call `listener` with a trait's value, patched, now and after each change. A part that the kernel
 * failed to render is empty, and the controls then say why.
 * @param {Model} model
 * @param {string} trait
 * @param {(value: any) => void} listener
 * @param {AbortSignal} [signal] Ends it.
 */
function watch(model, trait, listener, signal) {
  const traits = [trait, `${trait}_patch`];
  /** @type {unknown[]} */
  let told = [];
  const notify = () => {
    const [base, patch] = traits.map((name) => model.get(name));
    if (base === told[0] && patch === told[1]) return; // Both changed in one message.
    told = [base, patch];
    if (Object.keys(base).length > 0) listener(patched(base, patch ?? {}));
  };
  for (const name of traits) {
    model.on(`change:${name}`, notify);
    signal?.addEventListener("abort", () => model.off(`change:${name}`, notify));
  }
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
  return watchKernel(model);
}

/**
 * A repaint can remove the element that has the focus. The shortcuts must go on working then.
 * @param {HTMLElement} root
 * @param {() => void} repaint
 */
function keepingFocus(root, repaint) {
  const hadFocus = root.contains(document.activeElement);
  repaint();
  const focused = document.activeElement;
  const hasFocus = root.contains(focused) && !focused?.closest("[hidden], [inert]");
  if (hadFocus && !hasFocus) root.focus({ preventScroll: true });
}

/**
 * Hide the static picture that stands in for this widget where there is no kernel.
 * @param {string} key
 */
function hidingStill(key) {
  const still = `.ox-still-${CSS.escape(key)}`;
  const output = `.jp-OutputArea-child:has(> * > ${still})`;
  return h("style", {}, `${still}, ${output} {display: none !important}`);
}

/**
 * Have that picture drawn again once the screen has come to rest, so that no step waits for it.
 * @param {Model} model
 * @param {(content: unknown) => void} tell
 * @param {AbortSignal} signal
 */
function keepStillCurrent(model, tell, signal) {
  let [resting, wasDone] = [0, true];
  /** @param {import("./controls.js").Controls} controls */
  const wait = ({ busy, position }) => {
    const hasJustEnded = position?.done && !wasDone;
    wasDone = position?.done ?? false;
    clearTimeout(resting);
    if (!busy) resting = setTimeout(() => tell({ resting: true }), hasJustEnded ? 0 : REST_MS);
  };
  watch(model, "_controls", wait, signal);
}

/** @param {{model: Model, el: HTMLElement, peer?: string}} context */
function render({ model, el, peer = "kernel" }) {
  const connection = createConnection(model, peer);
  const { send } = connection;
  const focusSearch = () => {
    const search = root.querySelector('[aria-label="Search the graph"]');
    if (search instanceof HTMLElement) search.focus();
  };
  const controls = createControls(send, focusSearch);
  const parts = {
    _calls: controls.calls,
    _controls: controls,
    _timeline: controls.timeline,
    _graph: createGraph(send),
    _inspector: createInspector(send),
    _tables: createTables(send),
  };
  const main = div(
    "ox-main",
    parts._graph.element,
    parts._inspector.element,
    parts._tables.element,
  );
  const root = div("ox-root", controls.element, connection.element, main);
  const disable = () => {
    for (const pane of [controls.element, main]) {
      Object.assign(pane, { inert: true, ariaDisabled: "true" });
    }
  };
  el.classList.add("ox-host");
  el.append(root, hidingStill(model.get("_key")));
  const view = new AbortController();
  listenForKeys(root, controls.shortcuts, view.signal);
  watch(model, "_controls", connection.answered, view.signal);
  watch(model, "_controls", ({ gone }) => gone && keepingFocus(root, disable), view.signal);
  keepStillCurrent(model, connection.tell, view.signal);
  const repaint = betweenClicks(root);
  for (const [trait, part] of Object.entries(parts)) {
    /** @param {any} content */
    const show = (content) => {
      try {
        keepingFocus(root, () => part.update(content));
      } catch (error) {
        controls.showError(`The widget could not show its ${trait.slice(1)}. ${error}`);
        reportError(error);
      }
    };
    watch(model, trait, (content) => repaint(trait, () => show(content)), view.signal);
  }
  connection.tell({ views: 1 });
  return () => {
    view.abort();
    parts._graph.dispose();
    connection.tell({ views: -1 });
  };
}

export default { initialize, render };
