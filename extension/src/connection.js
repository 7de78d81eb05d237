// The way to the kernel. A busy or restarted one answers no click, so the user is told.

import { h } from "./dom.js";

/** @import { Controls } from "./controls.js" */
/** @import { Model } from "./widget.js" */

const PATIENCE_MS = 2000;
const ENDINGS = ["restarting", "autorestarting", "starting", "terminating", "dead"];

/**
 * Tell every view, also one that opens later, that nothing runs any more.
 * @param {Model} model
 */
function loseKernel(model) {
  const idle = { activity: "", moving: false, busy: false, gone: true };
  model.set("_controls", { ...model.get("_controls"), ...idle });
}

/**
 * Notice at once when the kernel ends. Only JupyterLab and Notebook show a widget their kernel.
 * @param {Model} model
 * @returns {() => void} Stops watching.
 */
export function watchKernel(model) {
  const kernel = model.widget_manager?.kernel;
  const check = () => (kernel.isDisposed || ENDINGS.includes(kernel.status)) && loseKernel(model);
  const signals = [kernel?.statusChanged, kernel?.disposed];
  for (const signal of signals) signal?.connect(check);
  return () => {
    for (const signal of signals) signal?.disconnect(check);
  };
}

/**
 * @param {Model} model
 * @param {string} peer What answers.
 */
export function createConnection(model, peer) {
  const element = h("div", { className: "ox-waiting", ariaLive: "polite" });
  let waiting = 0;

  /** @param {string} words */
  function say(words) {
    clearTimeout(waiting);
    waiting = 0;
    element.textContent = words;
  }

  /** @param {unknown} content */
  function tell(content) {
    try {
      if (!model.get("_controls").gone) model.send(content);
    } catch {
      loseKernel(model);
    }
  }

  return {
    element,
    tell,
    /** @type {import("./screen.js").Send} Unlike `tell`, it expects an answer. */
    send(action, target) {
      if (model.get("_controls").gone) return;
      waiting ||= setTimeout(() => say(`Waiting for the ${peer}…`), PATIENCE_MS);
      tell({ action, target });
    },
    /** @param {Controls} controls */
    answered: ({ gone }) => say(gone ? "The kernel has gone. Run the cell again." : ""),
  };
}
