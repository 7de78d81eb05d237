// The screen outside a notebook: JSON in place of a widget's messages, and a stand-in for its model.

import widget from "./widget.js";

/** @import { Send } from "./screen.js" */
/** @typedef {Record<string, object>} Screen Some of its parts, by name. */

/** @param {string} base64 */
export const toBytes = (base64) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));

/** @param {string} json As onnxscope/view/wire.py writes it. */
export function parse(json) {
  return JSON.parse(json, (_, value) =>
    typeof value?.$bytes === "string" ? new DataView(toBytes(value.$bytes).buffer) : value,
  );
}

/**
 * Put the widget's screen into an element.
 * @param {HTMLElement} el
 * @param {Send} send Its answers must reach `show` later, never during the call.
 */
export function mount(el, send) {
  /** @type {Record<string, object>} */
  const traits = {};
  const changes = new EventTarget();
  /** @type {import("./widget.js").Model} */
  const model = {
    get: (trait) => traits[trait] ?? {},
    set(trait, value) {
      traits[trait] = value;
      changes.dispatchEvent(new Event(`change:${trait}`));
    },
    on: (event, listener) => changes.addEventListener(event, listener),
    off: (event, listener) => changes.removeEventListener(event, listener),
    send: (/** @type {any} */ { action, target }) => action && send(action, target),
  };
  widget.initialize({ model });
  const dispose = widget.render({ model, el, peer: "server" });
  return {
    /** @param {Screen} screen */
    show(screen) {
      for (const [part, content] of Object.entries(screen)) model.set(`_${part}`, content);
    },
    remove() {
      dispose();
      el.replaceChildren();
    },
  };
}
