// The tabs under the graph. The kernel computes only the open one.

import { button, div, h } from "./dom.js";
import { counted } from "./numbers.js";
import { createExtras } from "./tab-extras.js";
import { createRows } from "./tab-rows.js";
import { createSizer } from "./tab-sizer.js";

/** @import { Send } from "./screen.js" */
/** @import { Table } from "./tab-rows.js" */

/**
 * @typedef {object} Tables
 * @property {[title: string, tally: number][]} tabs
 * @property {string} open
 * @property {number} [questions] Counts the chains, each of which must come into sight.
 * @property {Table} table
 */

const TITLES = [
  "Kept",
  "Samples",
  "Failures",
  "Nodes",
  "Findings",
  "Values",
  "Events",
  "Breakpoints",
  "Stack",
  "Profile",
  "Why",
];
const TYPING_PAUSE = 150;

/** @param {Send} send */
export function createTables(send) {
  const element = div("ox-tables");
  const sizer = createSizer(element);
  const tabs = TITLES.map((title) => createTab(title, send, () => choose(title)));
  /** @type {string | null} The tab that was chosen here, until the kernel has opened it too. */
  let awaited = null;
  let opened = "";
  let asked = 0;

  /** @param {string} title */
  function choose(title) {
    sizer.collapse(false);
    for (const tab of tabs) tab.flush();
    if (awaited || title !== opened) awaited = title;
    show(title);
    send("open_tab", title);
  }

  /** @param {string} title */
  function show(title) {
    for (const tab of tabs) tab.show(tab.title === title, awaited !== null);
  }

  const tabList = h("div", { role: "tablist" }, ...tabs.map((tab) => tab.handle));
  tabList.onkeydown = (event) => {
    const offered = tabs.filter((tab) => !tab.handle.hidden);
    const at = offered.findIndex((tab) => tab.handle === event.target);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    event.stopPropagation();
    const next = offered.at(to % offered.length)?.handle;
    next?.focus();
    next?.click();
  };
  element.append(
    sizer.grip,
    div("ox-tab-bar", tabList, ...tabs.map((tab) => tab.filter), sizer.toggle),
    ...tabs.map((tab) => tab.panel),
  );
  return {
    element,
    /** @param {Tables} latest */
    update({ tabs: offered, open, table, questions = 0 }) {
      const tallies = new Map(offered);
      for (const tab of tabs) tab.offer(tallies.get(tab.title));
      // A model without a run has only its weights to list, and its graph needs the room more.
      if (!opened && offered.length === 1) sizer.collapse(true);
      // A chain needs more room. That stays while it does, so that the tabs do not jump about.
      if (open === "Why") element.classList.add("ox-with-chain");
      if (!tallies.has("Why")) element.classList.remove("ox-with-chain");
      if (opened && questions > asked) {
        sizer.collapse(false);
        const isInUse = element.closest(".ox-root")?.matches(":focus-within");
        if (isInUse) element.scrollIntoView({ block: "nearest" });
      }
      [opened, asked] = [open, questions];
      if (awaited === open) awaited = null;
      show(awaited ?? open);
      tabs.find((tab) => tab.title === open)?.update(table);
    },
  };
}

/**
 * Each tab keeps its own elements, so it shows what it last knew while the kernel is busy.
 * @param {string} title
 * @param {Send} send
 * @param {() => void} choose
 */
function createTab(title, send, choose) {
  const tally = h("span", { className: "ox-tally" });
  const handle = Object.assign(button(title, choose, "ox-tab"), { role: "tab" });
  handle.append(tally);

  const filter = h("input", { type: "search", placeholder: "Filter", hidden: true });
  let typing = 0;
  const flush = () => {
    if (typing) send("filter", filter.value);
    clearTimeout(typing);
    typing = 0;
  };
  filter.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(flush, TYPING_PAUSE);
  };

  const rows = createRows(title, send);
  const extras = createExtras(title, send);
  const [size, note] = [div("ox-tab-size"), div("ox-tab-note")];
  const panel = h("div", { className: "ox-tab-body", role: "tabpanel", ariaLabel: title });
  const content = [extras.element, rows.element, div("ox-tab-foot", size, note)];
  return {
    title,
    handle,
    filter,
    panel,
    flush,
    /** @param {number | undefined} count Undefined if the tab does not apply. */
    offer(count) {
      handle.hidden = count === undefined;
      tally.textContent = count ? counted(count) : "";
    },
    /**
     * @param {boolean} isOpen
     * @param {boolean} isWaiting
     */
    show(isOpen, isWaiting) {
      handle.ariaSelected = String(isOpen);
      handle.tabIndex = isOpen ? 0 : -1;
      filter.ariaLabel = isOpen ? "Filter" : null;
      panel.ariaBusy = String(isWaiting);
      if (panel.hidden === !isOpen && panel.hasChildNodes() === isOpen) return;
      filter.hidden = panel.hidden = !isOpen;
      panel.replaceChildren(...(isOpen ? content : []));
      if (isOpen) rows.restore();
    },
    /** @param {Table} table */
    update(table) {
      if (!filter.matches(":focus") && !typing) filter.value = table.query;
      size.textContent = table.size;
      note.textContent = note.title = table.note;
      extras.update(table.extras);
      rows.update(table);
    },
  };
}
