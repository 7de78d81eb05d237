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
 */
export function createViewer(element, path, request) {
  const connection = connect(path, request, receive);
  /** @type {ReturnType<typeof mount> | null} */
  let screen = null;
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
    connection.reload();
  }

  /** @type {(reply: Reply, isNew: boolean) => void} */
  function receive({ screens = [], error, note }, isNew) {
    if (error) {
      if (element.querySelector(".ox-instead [role=alert]")?.textContent === error) return;
      return showInstead(h("p", { role: "alert" }, error), button("Try again", reload));
    }
    if (isNew) {
      screen?.remove();
      fill(element);
      screen = mount(element, connection.send);
    }
    for (const parts of screens) screen?.show(parts);
    if (note) screen?.show({ controls: { ...screens.at(-1)?.controls, message: note } });
  }

  // A tab that is out of sight loads nothing, however many a workspace restores.
  const check = () => !document.hidden && element.clientWidth > 0 && connection.check();
  const timer = setInterval(check, CHECK_MS);
  const sight = new IntersectionObserver(check);
  sight.observe(element);
  window.addEventListener("pagehide", connection.release);

  return {
    dispose() {
      clearInterval(timer);
      sight.disconnect();
      window.removeEventListener("pagehide", connection.release);
      screen?.remove();
      connection.close();
    },
  };
}
