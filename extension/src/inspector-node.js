// The inspector's upper half: a node, its documentation, and its inputs and outputs.

import { button, div, facts, h, name } from "./dom.js";

/** @import { Facts, Send } from "./screen.js" */

/**
 * @typedef {object} Documentation
 * @property {string} title
 * @property {[kind: "prose" | "code", text: string][]} blocks
 * @property {[title: string, entries: [name: string, remark: string, text: string][]][]} sections
 */

/** @typedef {{module: string, lines: string[]}} InPyTorch */

/**
 * @typedef {object} NodeDetails
 * @property {number} id
 * @property {string} label
 * @property {string} opType
 * @property {Facts} facts The attributes.
 * @property {string} source
 * @property {InPyTorch | null} pytorch What a captured module does in its place.
 * @property {string | null} ran
 * @property {Facts} dispatch
 * @property {string[]} notes Why it ran on another device than the run's, or why a repair keeps it.
 * @property {Documentation} documentation
 * @property {[name: string, index: number][]} bodies
 * @property {boolean | null} breakpoint Whether one stops before it. Null where nothing runs.
 */

/**
 * @typedef {object} Port
 * @property {string} direction
 * @property {string} formal What the documentation calls it.
 * @property {string} name
 * @property {string} label
 * @property {string} type
 * @property {boolean} known
 */

/** @typedef {{rows: Port[], unlisted: number}} Ports */

/**
 * @param {NodeDetails} node
 * @param {HTMLElement} documentationToggle
 * @param {Send} send
 */
export function nodeView(node, documentationToggle, send) {
  const { id, opType, source, pytorch, ran, notes, breakpoint } = node;
  const runPast = button("Run past", () => send("run_past", id));
  runPast.title = "Go to just after this node, past any breakpoints";
  const toggle = button("Breakpoint", () => send("toggle_breakpoint", id));
  toggle.ariaPressed = String(breakpoint);
  const bodies = node.bodies.map(([body, i]) =>
    button(`Open ${body}`, () => send("body", [id, i])),
  );
  return div(
    "ox-node-details",
    div(
      "ox-head",
      h("strong", { title: opType }, opType),
      documentationToggle,
      h("span", { className: "ox-faint", title: ran ?? "" }, ran),
      breakpoint !== null && !ran && runPast,
      breakpoint !== null && toggle,
    ),
    div("ox-label", node.label),
    source && h("div", { className: "ox-source", title: source }, source),
    pytorch && pytorchView(pytorch),
    facts([...node.facts, ...node.dispatch]),
    ...notes.map((note) => div("ox-device-note", note)),
    bodies.length > 0 && div("ox-index", ...bodies),
  );
}

/** @param {InPyTorch} pytorch */
function pytorchView({ module, lines }) {
  return div(
    "ox-pytorch",
    div("ox-faint", module ? `In PyTorch, in ${module}` : "In PyTorch"),
    ...lines.map((line) => div("ox-python", line)),
  );
}

/** @param {Documentation} documentation */
export function documentationView({ title, blocks, sections }) {
  /** @param {string} text */
  const prose = (text) => text.split(/`([^`\n]+)`/).map((t, i) => (i % 2 ? h("code", {}, t) : t));
  return h(
    "div",
    { className: "ox-documentation", tabIndex: 0, role: "region", ariaLabel: "Operator" },
    h(blocks.length > 0 ? "strong" : "p", {}, title),
    ...blocks.map(([kind, text]) =>
      kind === "code" ? h("pre", {}, text) : h("p", {}, ...prose(text)),
    ),
    ...sections.flatMap(([heading, entries]) => [
      h("strong", {}, heading),
      ...entries.map(([formal, remark, text]) => {
        const aside = remark && h("span", { className: "ox-faint" }, ` (${remark})`);
        return h(
          "p",
          { className: "ox-formal" },
          h("code", {}, formal),
          aside,
          " ",
          ...prose(text),
        );
      }),
    ]),
  );
}

/**
 * @param {Ports & {selected: string | undefined}} ports
 * @param {Send} send
 */
export function portViews({ rows, unlisted, selected }, send) {
  const views = rows.map((port) =>
    h(
      "button",
      {
        type: "button",
        className: `ox-port ${port.known ? "" : "ox-pending"}`,
        ariaPressed: String(port.name === selected),
        onclick: () => send("value", port.name),
      },
      h("span", { className: "ox-faint" }, port.direction),
      h("span", { className: "ox-formal-name", title: port.formal }, port.formal),
      name(port.label),
      h("span", { className: "ox-type", title: port.type }, port.type),
    ),
  );
  return [...views, unlisted > 0 && div("ox-faint", `and ${unlisted} more, in the Values tab`)];
}
