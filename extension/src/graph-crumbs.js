// The trail of graphs and groups around what the graph pane shows.

import { button, div, h } from "./dom.js";
import { slot } from "./slot.js";

/** @import { Send } from "./screen.js" */

/** @typedef {{label: string, action: string, target: unknown}} Crumb */

/** @param {Send} send */
export function createCrumbs(send) {
  /** @param {Crumb} crumb */
  const link = ({ label, action, target }) =>
    Object.assign(
      button(label, () => send(action, target), ""),
      { title: `${action === "toggle" ? "Close" : "Show"} ${label}` },
    );
  const links = slot((/** @type {Crumb[]} */ crumbs) => crumbs.map(link));
  const trail = div("ox-trail", links.element);
  const element = h("nav", { className: "ox-crumbs", ariaLabel: "Enclosing graphs" }, trail);
  const markCut = () => {
    // It scrolls from its end, so `scrollLeft` is never positive.
    const hidden = element.scrollWidth - element.clientWidth + element.scrollLeft;
    element.classList.toggle("ox-cut", hidden > 1);
  };
  element.onscroll = markCut;
  const observer = new ResizeObserver(markCut);
  observer.observe(element);
  observer.observe(trail);

  return { element, update: links.show, dispose: () => observer.disconnect() };
}
