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
 * Notice when the kernel ends or is interrupted. Only Jupyter's own pages show a widget the kernel.
 * @param {Model} model
 * @returns {(() => void) | undefined} Stops watching.
 */
export function watchKernel(model) {
  const kernel = model.widget_manager?.kernel;
  if (!kernel) return;
  const check = () => (kernel.isDisposed || ENDINGS.includes(kernel.status)) && loseKernel(model);
  const signals = [kernel.statusChanged, kernel.disposed];
  for (const signal of signals) signal.connect(check);

  // Between two slices of a run the kernel ignores an interrupt, and no event tells of one.
  const requests = new PerformanceObserver((made) => {
    const isInterrupted = made.getEntries().some((e) => e.name.includes(`${kernel.id}/interrupt`));
    if (!isInterrupted || !model.get("_controls").activity) return;
    model.send({ action: "move", target: "pause" });
  });
  requests.observe({ type: "resource" });

  return () => {
    for (const signal of signals) signal.disconnect(check);
    requests.disconnect();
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
