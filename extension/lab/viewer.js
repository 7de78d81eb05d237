// What a tab holds: the widget's screen, or why there is none.

import { button, div, fill, h } from "../src/dom.js";
import { mount } from "../src/wire.js";
import { connect } from "./requests.js";

/** @import { Reply, Request } from "./requests.js" */

const CHECK_MS = 2000;

/**
 * @param {HTMLElement} element
 * @param {() => string} path
 * @param {Request} request
 * @param {() => boolean} isInSight
 */
export function createViewer(element, path, request, isInSight) {
  const connection = connect(path, request, receive);
  /** @type {ReturnType<typeof mount> | null} */
  let screen = null;
  /** @type {Record<string, any>} The parts of the screen, as they last came. */
  let shown = {};
  element.classList.add("ox-viewer");
  showLoading();

  /** @param {HTMLElement[]} content */
  function showInstead(...content) {
    screen?.remove();
    screen = null;
    fill(element, div("ox-root ox-instead", ...content));
  }

  function showLoading() {
    showInstead(h("p", { className: "ox-faint", role: "status" }, "Loading…"));
  }

  function reload() {
    showLoading();
    connection.forget();
    check();
  }

  /** A tab that is out of sight asks for nothing, however many a workspace restores. */
  function check() {
    if (!document.hidden && isInSight()) connection.check();
  }

  /** @param {typeof shown} screen An earlier one, of the same content. */
  function returnTo({ calls, controls, inspector, tables }) {
    if (calls) connection.send("call", calls.open);
    if (controls?.position) connection.send("seek", controls.position.index);
    if (inspector?.node) connection.send("find", [inspector.node.id, null]);
    if (tables) connection.send("open_tab", tables.open);
  }

  /** @type {(reply: Reply, isNew: boolean) => void} */
  function receive({ screens = [], error, note, moved }, isNew) {
    if (error) {
      if (element.querySelector(".ox-instead [role=alert]")?.textContent === error) return;
      return showInstead(h("p", { role: "alert" }, error), button("Try again", reload));
    }
    if (isNew) {
      screen?.remove();
      fill(element);
      screen = mount(element, connection.send);
    }
    if (moved) returnTo(shown);
    shown = Object.assign({}, shown, ...screens);
    for (const parts of screens) screen?.show(parts);
    if (note) screen?.show({ controls: { ...shown.controls, message: note } });
  }

  const timer = setInterval(check, CHECK_MS);
  window.addEventListener("pagehide", connection.release);

  return {
    check,
    reload,
    dispose() {
      clearInterval(timer);
      window.removeEventListener("pagehide", connection.release);
      screen?.remove();
      connection.close();
    },
  };
}
