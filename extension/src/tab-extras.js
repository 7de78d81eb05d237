// What each tab shows above its table.

import { button, div, fill, h, name } from "./dom.js";
import { actionButton } from "./tab-cells.js";
import { createDraftPlot } from "./tab-drafts.js";
import { createErrorPlot } from "./tab-plot.js";
import { createWhyHeading } from "./tab-why.js";

/** @import { Send } from "./screen.js" */
/** @import { Drafts } from "./tab-drafts.js" */
/** @import { Plot } from "./tab-plot.js" */
/** @import { Why } from "./tab-why.js" */

/**
 * @typedef {{name: string, label: string, type: string, summary: string | null}} Watch
 * @typedef {{size: string, label: string, node: number, weights: string}} Peak
 */

/**
 * @typedef {object} Extras
 * @property {Plot} [plot]
 * @property {Drafts} [drafts]
 * @property {Watch[]} [watches]
 * @property {boolean} [highlighted] Whether the graph shows the path to a failure, if there is one.
 * @property {string[]} [groupings]
 * @property {string} [grouping]
 * @property {Peak | null} [peak]
 * @property {Why} [why]
 */

/** @typedef {{element: HTMLElement, update: (extras: Extras) => void}} View */

/**
 * @param {string} title
 * @param {Send} send
 * @returns {View}
 */
export function createExtras(title, send) {
  /** @type {Record<string, (send: Send) => View>} */
  const views = {
    Kept: createDraftPlot,
    Findings: createErrorPlot,
    Values: watchList,
    Breakpoints: breakpointField,
    Stack: pathSwitch,
    Profile: profileBar,
    Why: createWhyHeading,
  };
  const { element, update } = views[title]?.(send) ?? { element: div(""), update() {} };
  let drawn = "";
  return {
    element,
    update(extras) {
      const latest = JSON.stringify(extras);
      if (latest !== drawn) update(extras);
      drawn = latest;
    },
  };
}

/** @type {(send: Send) => View} */
function watchList(send) {
  const element = h("div", { className: "ox-watches", role: "list", ariaLabel: "Watched values" });
  element.hidden = true;

  /** @param {Watch} watch */
  function line({ name: value, label, type, summary }) {
    const chooser = button("", () => send("show_value", value), "");
    chooser.append(name(label));
    chooser.disabled = summary === null;
    const tone = summary === null ? "ox-faint" : /NaN|\binf\b/.test(summary) ? "ox-watch-bad" : "";
    return h(
      "div",
      { role: "listitem" },
      actionButton(["watched", `Stop watching ${label}`, "watch", value], send, 0),
      chooser,
      div("ox-faint", type),
      h("div", { className: tone, title: summary ?? "" }, summary ?? "not computed yet"),
    );
  }
  return {
    element,
    update({ watches = [] }) {
      element.hidden = watches.length === 0;
      fill(element, ...watches.map(line));
    },
  };
}

/** @type {(send: Send) => View} */
function breakpointField(send) {
  const field = h("input", {
    type: "text",
    placeholder: "A node's name, a glob, an operator, a scope, nan, overflow or mismatch",
    ariaLabel: "Add a breakpoint",
  });
  const add = () => {
    if (field.value.trim()) send("add_breakpoint", field.value.trim());
    field.value = "";
  };
  field.onkeydown = ({ key }) => {
    if (key === "Enter") add();
  };
  return { element: div("ox-tab-tools", field, button("Add", add)), update() {} };
}

/** @type {(send: Send) => View} */
function pathSwitch(send) {
  const box = h("input", { type: "checkbox", onchange: () => send("highlight_failure") });
  const label = h("label", {}, box, "Highlight in the graph");
  const words = div("ox-tab-note", "The failing node, then what made its operands, nearest first.");
  const element = div("ox-tab-tools", words, label);
  element.hidden = true;
  return {
    element,
    update({ highlighted }) {
      element.hidden = highlighted === undefined;
      box.checked = Boolean(highlighted);
    },
  };
}

/** @type {(send: Send) => View} */
function profileBar(send) {
  const choices = h("div", { className: "ox-tab-choices", role: "group", ariaLabel: "Group by" });
  const memory = div("ox-tab-peak");
  memory.title = "The computed values that are alive at once, if each goes after its last reader.";
  return {
    element: div("ox-tab-tools", choices, memory),
    update({ groupings = [], grouping, peak }) {
      if (!choices.hasChildNodes()) {
        fill(
          choices,
          ...groupings.map((by) => button(`By ${by}`, () => send("group_profile", by))),
        );
      }
      groupings.forEach((by, index) => {
        choices.children[index].ariaPressed = String(by === grouping);
      });
      if (!peak) return fill(memory);
      const place = button("", () => send("show_node", peak.node), "");
      place.append(name(peak.label));
      fill(
        memory,
        h("span", {}, "Weights ", h("b", {}, peak.weights), " · live values peak at "),
        h("span", {}, h("b", {}, peak.size), " in"),
        place,
      );
    },
  };
}
