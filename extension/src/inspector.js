// The inspector: the selected node with its inputs and outputs, and the selected value.

import { button, div, facts, fill, h, name, verdictChip } from "./dom.js";
import { closeUpView, histogramView } from "./tensor.js";

/** @import { Facts, Send } from "./screen.js" */
/** @import { CloseUp, Histogram } from "./tensor.js" */

/**
 * @typedef {object} ValueDetails
 * @property {string} name
 * @property {string} label
 * @property {string} type
 * @property {string | null} absent Why there is nothing to show.
 * @property {number[] | null} worst
 * @property {{verdict: string, explanation: string, facts: Facts} | null} finding
 * @property {Facts} facts
 * @property {Histogram | null} histogram
 * @property {CloseUp | null} closeUp
 */

/**
 * @typedef {object} NodeDetails
 * @property {number} id
 * @property {string} label
 * @property {string} opType
 * @property {Facts} facts
 * @property {string} source
 * @property {string | null} ran
 * @property {[name: string, index: number][]} bodies
 * @property {boolean} runnable
 */

/**
 * @typedef {{direction: string, name: string, label: string, type: string, known: boolean}} Port
 * @typedef {{node: NodeDetails | null, ports: Port[], value: ValueDetails | null}} Inspector
 */

/** @param {Send} send */
export function createInspector(send) {
  const element = h("aside", { className: "ox-inspector", ariaLabel: "Inspector" });
  /** @type {string | undefined} */
  let shown;
  return {
    element,
    /** @param {Inspector} inspector */
    update({ node, ports, value }) {
      const focused = element.contains(document.activeElement) && document.activeElement?.ariaLabel;
      const scroll = value?.name === shown ? element.scrollTop : 0;
      fill(
        element,
        h(
          "section",
          {},
          node ? nodeView(node, send) : div("ox-head", h("strong", {}, "Inputs and outputs")),
          div("ox-ports", ...ports.map((port) => portView(port, port.name === value?.name, send))),
        ),
        value ? valueView(value, send) : div("ox-hint", "Click a node, a wire or a weight."),
      );
      element.scrollTop = scroll;
      shown = value?.name;
      // Typing an index repaints the inspector, which must not take the keyboard away.
      [...element.querySelectorAll("input")].find((input) => input.ariaLabel === focused)?.focus();
    },
  };
}

/**
 * @param {NodeDetails} node
 * @param {Send} send
 */
function nodeView({ id, label, opType, facts: attributes, source, ran, bodies, runnable }, send) {
  return div(
    "ox-node-details",
    div(
      "ox-head",
      h("strong", {}, opType),
      h("span", { className: "ox-faint" }, ran),
      runnable && !ran && button("Run to here", () => send("run_past", id)),
      runnable && button("Breakpoint", () => send("toggle_breakpoint", id)),
    ),
    div("ox-label", label),
    source && h("div", { className: "ox-source", title: source }, source),
    facts(attributes),
    ...bodies.map(([body, index]) => button(`Open ${body}`, () => send("body", [id, index]))),
  );
}

/**
 * @param {Port} port
 * @param {boolean} isSelected
 * @param {Send} send
 */
function portView(port, isSelected, send) {
  return h(
    "button",
    {
      type: "button",
      className: `ox-port ${port.known ? "" : "ox-pending"}`,
      ariaPressed: String(isSelected),
      onclick: () => send("value", port.name),
    },
    h("span", { className: "ox-faint" }, port.direction),
    name(port.label),
    h("span", { className: "ox-type" }, port.type),
  );
}

/**
 * @param {ValueDetails} value
 * @param {Send} send
 */
function valueView({ label, type, absent, finding, facts: statistics, ...views }, send) {
  return h(
    "section",
    { className: "ox-value" },
    div("ox-head", h("strong", {}, name(label)), h("span", { className: "ox-type" }, type)),
    finding &&
      div(
        `ox-finding ox-${finding.verdict}`,
        h("p", {}, verdictChip(finding.verdict), " ", finding.explanation),
        facts(finding.facts),
      ),
    absent && div("ox-hint", absent),
    facts(statistics),
    views.closeUp && closeUpView(views.closeUp, views.worst, send),
    views.histogram && histogramView(views.histogram),
  );
}
