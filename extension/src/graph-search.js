// Search all nodes and values of the model. The index is here, so a busy kernel is no obstacle.

import { div, fill, h, name } from "./dom.js";

/** @import { Send } from "./screen.js" */

/**
 * @typedef {[node: number, label: string, operator: string, body: string, ...values: string[]]} Entry
 * @typedef {{start: number, total: number, entries: Entry[]}} Page
 * @typedef {{entry: Entry, value: number | null}} Hit `value` is a position among the entry's.
 */

const MOST_HITS = 50;
let lists = 0;

/**
 * Every word must occur. Whole names come first, then whole operators, then the model's order.
 * @param {Entry[]} entries
 * @param {string} query
 * @returns {Hit[]}
 */
function search(entries, query) {
  const words = query.split(/\s+/);
  /** @param {string} text */
  const fits = (text) => words.every((word) => text.includes(word));
  /** @type {Hit[][]} */
  const [exact, operators, others] = [[], [], []];
  for (const entry of entries) {
    const [label, operator, , ...values] = entry.slice(1).map((t) => String(t).toLowerCase());
    if (label === query) exact.push({ entry, value: null });
    else if (values.includes(query)) exact.push({ entry, value: values.indexOf(query) });
    else if (fits(`${label} ${operator}`)) {
      (words.includes(operator) ? operators : others).push({ entry, value: null });
    } else {
      for (const [value, text] of values.entries()) if (fits(text)) others.push({ entry, value });
    }
  }
  return [...exact, ...operators, ...others];
}

/**
 * @param {Send} send
 * @param {(node: number) => void} onchoose
 */
export function createSearch(send, onchoose) {
  /** @type {Entry[]} */
  const entries = [];
  let total = Number.POSITIVE_INFINITY;
  /** @type {Hit[]} */
  let hits = [];
  let active = 0;

  const id = `ox-hits-${Date.now()}-${lists++}`;
  const list = h("div", { id, role: "listbox", ariaLabel: "Matches" });
  const summary = div("ox-hit-count");
  const popup = h("div", { className: "ox-hits", hidden: true }, list, summary);
  const input = h("input", {
    type: "search",
    role: "combobox",
    placeholder: "Search",
    title: "Search by node name, operator or value",
    ariaLabel: "Search the graph",
    ariaExpanded: "false",
    spellcheck: false,
  });
  input.setAttribute("aria-controls", id);

  /** @param {boolean} open */
  function setOpen(open) {
    popup.hidden = !open;
    input.ariaExpanded = String(open);
  }

  /** @param {Hit} hit */
  function choose({ entry, value }) {
    setOpen(false);
    onchoose(entry[0]);
    send("find", [entry[0], value]);
  }

  /** @param {number} index */
  function activate(index) {
    active = index;
    const first = index - (index % MOST_HITS);
    const options = hits.slice(first, first + MOST_HITS).map((hit, n) => {
      const [, label, operator, body, ...values] = hit.entry;
      const kind = `${hit.value === null ? operator : "value"}${body && ` in ${body}`}`;
      return h(
        "div",
        {
          id: `${id}-${first + n}`,
          role: "option",
          ariaSelected: String(first + n === index),
          onclick: () => {
            active = first + n;
            choose(hit);
          },
        },
        name(hit.value === null ? label : values[hit.value]),
        h("span", { className: "ox-faint" }, kind),
      );
    });
    fill(list, ...options);
    const option = options[index - first];
    input.setAttribute("aria-activedescendant", option?.id ?? "");
    if (option) list.scrollTop = option.offsetTop - list.clientHeight / 2;
    const found = hits.length ? `${index + 1} of ${hits.length.toLocaleString("en")}` : "No match";
    summary.textContent = entries.length < total ? `${found} so far; names are loading` : found;
  }

  function refresh() {
    const query = input.value.trim().toLowerCase();
    hits = query ? search(entries, query) : [];
    setOpen(query !== "");
    activate(0);
  }

  input.oninput = refresh;
  input.onfocus = refresh;
  input.onblur = () => setOpen(false);
  popup.onmousedown = (event) => event.preventDefault(); // Losing the focus would close the list.
  input.onkeydown = (event) => {
    /** @param {number} by */
    const advance = (by) => activate((active + by + hits.length) % hits.length);
    if (event.key === "Escape" && !popup.hidden) {
      setOpen(false);
    } else if (hits.length && event.key === "Enter") {
      if (popup.hidden) advance(event.shiftKey ? -1 : 1);
      choose(hits[active]);
    } else if (hits.length && (event.key === "ArrowDown" || event.key === "ArrowUp")) {
      setOpen(true);
      advance(event.key === "ArrowDown" ? 1 : -1);
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  };

  return {
    element: div("ox-search", input, popup),
    /** Drop the names, since another model is on screen. */
    forget() {
      entries.length = 0;
      total = Number.POSITIVE_INFINITY;
    },
    /**
     * Take the page that came with a screen, and ask for the next until all are here.
     * @param {Page | null} page
     */
    update(page) {
      if (page?.start === entries.length) {
        entries.push(...page.entries);
        total = page.total;
        if (!popup.hidden) refresh();
      }
      if (entries.length < total) send("index", entries.length);
    },
  };
}
