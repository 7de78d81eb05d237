// The way to the kernel. A busy or restarted one answers no click, so the user is told.

import { h } from "./dom.js";

const PATIENCE_MS = 2000;

/**
 * @param {(content: unknown) => void} transmit Throws once the kernel has gone.
 * @param {string} peer What answers.
 */
export function createConnection(transmit, peer) {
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
      transmit(content);
    } catch {
      say("The kernel has gone. Run the cell again.");
    }
  }

  return {
    element,
    tell,
    /** @type {import("./screen.js").Send} Unlike `tell`, it expects an answer. */
    send(action, target) {
      waiting ||= setTimeout(() => say(`Waiting for the ${peer}…`), PATIENCE_MS);
      tell({ action, target });
    },
    answered: () => say(""),
  };
}
