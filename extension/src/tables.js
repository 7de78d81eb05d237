// The tabs under the graph: findings, values and breakpoints.

import { button, div, fill, h, iconButton, name, verdictChip } from "./dom.js";

/** @import { Send } from "./screen.js" */

/**
 * @typedef {{target: string, number?: number, verdict?: string, cells: string[]}} Row
 * @typedef {{rows: Row[], note: string}} Table
 */

/**
 * @typedef {object} Tables
 * @property {(Table & {culprits: number}) | null} findings
 * @property {Table} values
 * @property {string[] | null} breakpoints
 * @property {string} query
 * @property {string | null} selected
 */

const TYPING_PAUSE = 150;

/** @param {Send} send */
export function createTables(send) {
  const body = h("div", { className: "ox-tab-body", role: "tabpanel" });
  const note = div("ox-note");
  const filter = h("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  let typing = 0;
  filter.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => send("filter", filter.value), TYPING_PAUSE);
  };
  const adder = h("input", {
    type: "text",
    placeholder: "Add: node name, glob, operator, nan or mismatch",
    ariaLabel: "Add a breakpoint",
  });
  adder.onkeydown = ({ key }) => {
    if (key !== "Enter" || !adder.value.trim()) return;
    send("add_breakpoint", adder.value.trim());
    adder.value = "";
  };

  /** @type {Tables} */
  let tables;
  let open = "";
  const tabs = ["Findings", "Values", "Breakpoints"].map((title) => {
    const choose = () => {
      open = title;
      body.scrollTop = 0;
      show();
    };
    const tally = h("span", { className: "ox-tally" });
    const element = Object.assign(button(title, choose, "ox-tab"), { role: "tab" });
    element.append(tally);
    return { title, element, tally };
  });

  function show() {
    const { findings, values, breakpoints, selected } = tables;
    open ||= findings ? "Findings" : "Values";
    const tallies = [findings?.culprits, 0, breakpoints?.length];
    tabs.forEach(({ title, element, tally }, i) => {
      element.hidden = tallies[i] === undefined;
      element.ariaSelected = String(title === open);
      tally.textContent = tallies[i] ? String(tallies[i]) : "";
    });
    adder.hidden = open !== "Breakpoints";
    filter.hidden = !adder.hidden;
    if (!filter.matches(":focus")) filter.value = tables.query;

    let text = "";
    if (open === "Findings" && findings) {
      const columns = ["verdict", "node", "operator", "local error", "total error"];
      fill(
        body,
        tableView(findings, columns, selected, (row) => send("finding", row.number)),
      );
      text = findings.note;
    } else if (open === "Values") {
      const columns = ["value", "from", "type"];
      fill(
        body,
        tableView(values, columns, selected, (row) => send("value", row.target)),
      );
      text = values.note;
    } else {
      fill(body, breakpointList(breakpoints ?? [], send));
    }
    note.textContent = note.title = text;
  }

  const tabList = h("div", { role: "tablist" }, ...tabs.map((tab) => tab.element));
  return {
    element: div("ox-tables", div("ox-tab-bar", tabList, note, filter, adder), body),
    /** @param {Tables} latest */
    update(latest) {
      tables = latest;
      show();
    },
  };
}

/**
 * @param {Table} table
 * @param {string[]} columns
 * @param {string | null} selected
 * @param {(row: Table["rows"][number]) => void} choose
 */
function tableView({ rows }, columns, selected, choose) {
  if (rows.length === 0) return div("ox-hint", "Nothing to list.");
  const lines = rows.map((row) => {
    const [title, ...rest] = row.cells;
    return h(
      "tr",
      {
        className: row.target === selected ? "ox-selected" : "",
        tabIndex: 0,
        onclick: () => choose(row),
        onkeydown: ({ key }) => {
          if (key === "Enter") choose(row);
        },
      },
      row.verdict && h("td", {}, verdictChip(row.verdict)),
      h("td", { className: "ox-wide" }, name(title)),
      ...rest.map((text) => h("td", {}, text)),
    );
  });
  const head = h("tr", {}, ...columns.map((column) => h("th", {}, column)));
  return h("table", { className: "ox-list" }, h("thead", {}, head), h("tbody", {}, ...lines));
}

/**
 * @param {string[]} breakpoints
 * @param {Send} send
 */
function breakpointList(breakpoints, send) {
  if (breakpoints.length === 0) {
    return div("ox-hint", "No breakpoints. Click to the left of a node, or add one by name.");
  }
  const lines = breakpoints.map((text, index) => {
    const remove = () => send("remove_breakpoint", index);
    return div("ox-point", iconButton("M4 4l8 8M12 4l-8 8", `Remove: ${text}`, remove), text);
  });
  return div("", ...lines);
}
