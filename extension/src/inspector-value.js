// The inspector's lower half: one value, or one item of a sequence or a map.

import { button, div, facts, h, name, verdictChip } from "./dom.js";
import { histogramView } from "./histogram.js";
import { createActions } from "./inspector-actions.js";
import { createIndexBox, pager } from "./paging.js";
import { slot } from "./slot.js";
import { createCloseUp } from "./tensor.js";

/** @import { Histogram } from "./histogram.js" */
/** @import { Copies } from "./inspector-copy.js" */
/** @import { Facts, Send } from "./screen.js" */
/** @import { CloseUp } from "./tensor.js" */

/**
 * @typedef {object} Items One page of a sequence or a map.
 * @property {number} first
 * @property {number} page
 * @property {number} total
 * @property {{key: string, text: string, opens: boolean}[]} rows
 */

/**
 * @typedef {object} ErrorChoice What the difference map draws.
 * @property {string} drawn "total" or "local".
 * @property {string[]} choices
 * @property {string} meaning
 */

/**
 * @typedef {object} ValueDetails
 * @property {string} name
 * @property {string} label
 * @property {string} type
 * @property {string | null} absent Why there is nothing to show.
 * @property {Copies | null} copies
 * @property {boolean | null} watched Null where nothing runs.
 * @property {boolean} editable
 * @property {boolean} explains Whether its elements can be asked why.
 * @property {{verdict: string, explanation: string, facts: Facts} | null} finding
 * @property {number[] | null} worst By the error that is drawn.
 * @property {ErrorChoice | null} error
 * @property {number[]} path The positions of the items that are open, outermost first.
 * @property {Items | null} items
 * @property {Facts} facts
 * @property {Record<string, number[]>} places The element behind each of some facts.
 * @property {boolean} sampled
 * @property {boolean} readsWhenIdle Whether all of it is quick enough to read unasked.
 * @property {Histogram | null} histogram
 * @property {CloseUp | null} closeUp
 */

/**
 * @template {keyof ValueDetails} Key
 * @typedef {Pick<ValueDetails, Key>} Part
 */

/** @typedef {Part<"name" | "explains" | "path" | "items">} Contents */

const IDLE_MS = 400;

/** @param {Send} send */
export function createValueView(send) {
  const actions = createActions(send);
  let opened = "";
  const why = button("Why?", () => send("why", [opened, null]), "ox-button ox-ask");
  why.title = "Follow this element back to where it comes from";
  const closeUp = createCloseUp(send, why);
  const title = slot((/** @type {Part<"label" | "type">} */ { label, type }) => [
    h("strong", {}, name(label)),
    h("span", { className: "ox-type", title: type }, type),
  ]);
  const remarks = slot((/** @type {Part<"finding" | "absent">} */ { finding, absent }) => [
    finding &&
      div(
        `ox-finding ox-${finding.verdict}`,
        h("p", {}, verdictChip(finding.verdict), " ", finding.explanation),
        facts(finding.facts),
      ),
    absent && div("ox-hint", absent),
  ]);
  const contents = slot((/** @type {Contents} */ { path, items, ...value }) => [
    path.length > 0 &&
      div(
        "ox-index",
        button("All items", () => send("open_item", path.slice(0, -1))),
      ),
    ...(items ? itemViews(items, path, value, send) : []),
  ]);
  const summary = slot((/** @type {Summary} */ figures) => summaryViews(figures, send));
  const error = slot((/** @type {ErrorChoice} */ choice) => [errorChooser(choice, send)]);
  const histogram = slot((/** @type {Histogram & Part<"name">} */ bars) => [
    histogramView(bars, () => send("read_all", bars.name)),
  ]);
  const element = h(
    "section",
    { className: "ox-value" },
    div("ox-head", title.element, actions.buttons),
    ...actions.panels,
    ...[remarks, contents, summary, error, closeUp, histogram].map((part) => part.element),
  );
  let idling = 0;

  return {
    element,
    /** @param {ValueDetails | null} value */
    update(value) {
      clearTimeout(idling);
      element.hidden = !value;
      opened = value?.name ?? "";
      why.hidden = !value?.explains;
      closeUp.update(value?.closeUp ?? null, value?.worst ?? null);
      title.show(value && { label: value.label, type: value.type });
      remarks.show(value && { finding: value.finding, absent: value.absent });
      if (!value) return;
      const { name, facts, places, path, items } = value;
      const picture = value.closeUp?.picture;
      const sampled = value.sampled || !!picture?.whole.sampled;
      actions.update(value);
      contents.show({ name, explains: value.explains, path, items });
      summary.show({ name, facts, places, sampled, magnitudes: !!picture?.magnitudes });
      error.show(value.error);
      histogram.show(value.histogram && { ...value.histogram, name });
      if (sampled && value.readsWhenIdle)
        idling = setTimeout(() => send("read_all", name), IDLE_MS);
    },
  };
}

/**
 * @param {ErrorChoice} choice
 * @param {Send} send
 */
function errorChooser({ drawn, choices, meaning }, send) {
  const buttons = choices.map((error) => {
    const chooser = button(`${error} error`, () => send("error", error));
    chooser.ariaPressed = String(error === drawn);
    return chooser;
  });
  const chooser = choices.length > 1 ? buttons : [h("strong", {}, `${drawn} error`)];
  return div("ox-index ox-error-drawn", ...chooser, h("span", {}, meaning));
}

/** @typedef {Part<"name" | "facts" | "places" | "sampled"> & {magnitudes: boolean}} Summary */

/**
 * @param {Summary} summary
 * @param {Send} send
 */
function summaryViews({ name, facts: figures, places, sampled, magnitudes }, send) {
  const list = facts(figures);
  for (const [i, [key, text]] of figures.entries()) {
    if (!list || !places[key]) continue;
    const link = button(text, () => send("focus", places[key]), "ox-fact-text ox-jump");
    link.title = link.ariaLabel = `Go to ${key} at [${places[key].join(", ")}]`;
    list.children[i].lastElementChild?.replaceWith(link);
  }
  const readAll = button("Read all", () => {
    readAll.textContent = "Reading…";
    send("read_all", name);
  });
  return [
    list,
    magnitudes && div("ox-index", "Statistics and colours are of the magnitudes."),
    sampled && div("ox-sampled", "From a sample, which can miss a NaN.", readAll),
  ];
}

/**
 * @param {Items} items
 * @param {number[]} path
 * @param {Part<"name" | "explains">} value
 * @param {Send} send
 */
function itemViews({ rows, ...range }, path, value, send) {
  const views = rows.map(({ key, text, opens }, i) => {
    const cells = [
      h("span", { className: "ox-faint", title: key }, key),
      h("span", { title: text }, text),
    ];
    if (!opens) {
      const ask = () => send("why", [value.name, range.first + i]);
      return div("ox-item", ...cells, value.explains && button("Why?", ask, "ox-button ox-ask"));
    }
    const onclick = () => send("open_item", [...path, range.first + i]);
    return h("button", { type: "button", className: "ox-item", onclick }, ...cells);
  });
  /** @param {number} first */
  const turnTo = (first) => send("list_items", first);
  const pages = pager("items", range, turnTo);
  const first = createIndexBox("First item", range.total, turnTo);
  first.show(range.first);
  pages.append("from", first.element, first.complaint);
  return [div("ox-items", ...views), range.total > range.page && pages];
}
