// The inspector: the selected node with its inputs and outputs, and the selected value.

import { div, h, iconButton } from "./dom.js";
import { documentationView, nodeView, portViews } from "./inspector-node.js";
import { createValueView } from "./inspector-value.js";
import { createLinks } from "./links.js";
import { slot } from "./slot.js";

/** @import { Documentation, NodeDetails, Ports } from "./inspector-node.js" */
/** @import { ValueDetails } from "./inspector-value.js" */
/** @import { Links } from "./links.js" */
/** @import { Send } from "./screen.js" */

/** @typedef {{node: NodeDetails | null, ports: Ports, links?: Links, value: ValueDetails | null}} Inspector */

const PORTS_IN_SIGHT = 6;
const BOOK =
  "M8 4v9.5M8 4C7 2.8 4.5 2.5 1.5 3v9.5c3-.5 5.5-.2 6.5 1 1-1.2 3.5-1.5 6.5-1V3C11.5 2.5 9 2.8 8 4";

/** @param {Send} send */
export function createInspector(send) {
  /** @type {Inspector | undefined} */
  let shown;
  const documentation = slot((/** @type {Documentation} */ page) => [documentationView(page)]);
  const showDocumentation = () =>
    documentation.show(toggle.ariaExpanded === "true" && shown?.node?.documentation);
  const toggle = iconButton(BOOK, "Documentation", () => {
    toggle.ariaExpanded = String(toggle.ariaExpanded !== "true");
    showDocumentation();
  });
  toggle.ariaExpanded = "false";
  const head = slot((/** @type {Pick<Inspector, "node">} */ { node }) => [
    node ? nodeView(node, toggle, send) : div("ox-head", h("strong", {}, "Inputs and outputs")),
  ]);
  const ports = slot((/** @type {Parameters<typeof portViews>[0]} */ all) => portViews(all, send));
  const portList = div("ox-ports", ports.element);
  const links = createLinks(send);
  const value = createValueView(send);
  const hint = div("ox-hint", "Click a node, a wire or a weight.");
  const element = h(
    "aside",
    { className: "ox-inspector", ariaLabel: "Inspector" },
    h("section", {}, head.element, documentation.element, portList, links.element),
    value.element,
    hint,
  );
  let isScrolled = false; // Touching `scrollTop` makes the browser lay the notebook out anew.
  element.onscroll = () => {
    isScrolled = element.scrollTop > 0;
  };
  return {
    element,
    /** @param {Inspector} inspector */
    update(inspector) {
      const selected = inspector.value?.name;
      const isNew = selected !== shown?.value?.name || inspector.node?.id !== shown?.node?.id;
      shown = inspector;
      head.show({ node: inspector.node });
      showDocumentation();
      ports.show({ ...inspector.ports, selected });
      links.show(inspector.links);
      value.update(inspector.value);
      hint.hidden = !!inspector.value;
      if (!isNew) return;
      if (isScrolled) element.scrollTop = 0;
      if (inspector.ports.rows.length > PORTS_IN_SIGHT) showSelectedPort(portList);
    },
  };
}

/**
 * Unlike `scrollIntoView`, this leaves the notebook where it is.
 * @param {HTMLElement} list
 */
function showSelectedPort(list) {
  const port = list.querySelector("[aria-pressed=true]");
  if (!(port instanceof HTMLElement)) return;
  const lowest = port.offsetTop + port.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), port.offsetTop);
}
