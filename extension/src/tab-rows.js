// A table of any length. It holds the kernel's window of rows, and asks for another on scrolling.

import { div, fill, h } from "./dom.js";
import { clamp } from "./numbers.js";
import { isFirstClick } from "./pointer.js";
import { headRow, layOutColumns, rowView } from "./tab-cells.js";

/** @import { Send } from "./screen.js" */
/** @import { Column, Row } from "./tab-cells.js" */
/** @import { Extras } from "./tab-extras.js" */

/**
 * @typedef {object} Table
 * @property {Column[]} columns
 * @property {[title: string, descending: boolean] | null} sort Null if the rows keep their order.
 * @property {string} query
 * @property {number} total
 * @property {number} start Where in the table `rows` begin.
 * @property {Row[]} rows
 * @property {number | null} selected
 * @property {{row: number, count: number}} jump Scroll to the row when the count changes.
 * @property {boolean} actions Whether rows can have a button.
 * @property {string} empty
 * @property {string} size
 * @property {string} note
 * @property {Extras} extras
 */

const ROW = 21;
const TALLEST = 8e6; // Browsers cap an element's height. Beyond this, a pixel scrolls further.
const MARGIN = 12; // Rows beyond those in sight that must be at hand.
const OVERSCAN = 6; // And those that are drawn. Each costs the browser time in every step of a run.
const PATIENCE = 500;

let tablesMade = 0;

/**
 * @param {string} title
 * @param {Send} send
 */
export function createRows(title, send) {
  const [head, body] = [h("thead"), h("tbody")];
  const grid = h("table", { className: "ox-list", role: "grid", tabIndex: 0, ariaLabel: title });
  grid.style.setProperty("--ox-row", `${ROW}px`);
  grid.append(head, body);
  const hint = div("ox-hint", "Waiting for the kernel…");
  const scroller = div("ox-list-scroller", grid, hint);
  grid.hidden = true;
  const activeId = `ox-active-row-${Date.now()}-${tablesMade++}`;

  /** @type {Table | null} */
  let table = null;
  /** @type {Map<string, HTMLTableRowElement>} By content, so that an unchanged row is kept. */
  let lines = new Map();
  let heading = "";
  /** Pixels from the first row to the top of the view, if the table had its full height. */
  let offset = 0;
  /** The row that the keyboard is on. */
  let active = -1;
  /** Whether the user has scrolled here to rows that have yet to come. */
  let isWanting = false;
  /** @type {number | null} A row to bring into sight as soon as there is a view. */
  let destination = null;
  let asking = 0;
  /** The scroller's height and position. Asking for them makes the browser lay out anew. */
  let [room, scrolled] = [0, 0];

  const sight = () => Math.max(room - ROW, ROW);
  const stretch = () => {
    const full = (table?.total ?? 0) * ROW;
    return full > TALLEST ? (full - sight()) / (TALLEST - sight()) : 1;
  };

  /** @param {number} wanted */
  function scrollTo(wanted) {
    offset = clamp(wanted, 0, (table?.total ?? 0) * ROW - sight());
    queueMicrotask(moveScroller); // After the other parts, so that one layout serves them all.
  }

  function moveScroller() {
    if (!(Math.abs(scrolled - offset / stretch()) < 1)) {
      scroller.scrollTop = offset / stretch();
      scrolled = scroller.scrollTop;
    }
    body.style.setProperty("--ox-shift", `${stretch() > 1 ? scrolled - offset : 0}px`);
  }

  /** @param {number} row */
  function reveal(row) {
    const [top, height] = [row * ROW, sight()];
    const isFar = top < offset - height || top > offset + 2 * height;
    if (isFar) scrollTo(top - ROW * Math.floor(height / ROW / 2));
    else scrollTo(Math.min(Math.max(offset, top + ROW - height), top));
  }

  /** @param {number} margin */
  const around = (margin) => [
    Math.max(Math.floor(offset / ROW) - margin, 0),
    Math.min(Math.ceil((offset + sight()) / ROW) + margin, table?.total ?? 0),
  ];

  /** @param {number} margin */
  function holds(margin) {
    if (!table) return true;
    const [first, end] = around(margin);
    return first >= table.start && end <= table.start + table.rows.length;
  }

  /** One request is under way at a time, so that a busy kernel finds no long queue. */
  function fetchRows() {
    isWanting = !holds(0);
    if (asking || holds(MARGIN) || !room) return;
    send("scroll_rows", Math.round((offset + sight() / 2) / ROW));
    asking = setTimeout(() => {
      asking = 0;
    }, PATIENCE);
  }

  function restore() {
    scrolled = Number.NaN;
    redraw();
  }

  function redraw() {
    if (!room) return;
    scrollTo(offset);
    if (destination !== null) reveal(destination);
    destination = null;
    drawRows();
  }

  function drawRows() {
    if (!table) return;
    const { columns, actions, rows, start } = table;
    const [first, end] = around(OVERSCAN).map((row) => Math.max(row - start, 0));
    const kept = lines;
    lines = new Map();
    for (const row of rows.slice(first, end)) {
      const content = JSON.stringify(row);
      lines.set(content, kept.get(content) ?? rowView(row, columns, actions, send));
    }
    replaceChanged(body, [...lines.values()]);
    let row = start + first;
    for (const line of lines.values()) {
      line.style.top = `calc(${row * ROW}px + var(--ox-shift, 0px))`;
      line.ariaRowIndex = String(row + 2);
      line.ariaSelected = String(row === table.selected);
      line.classList.toggle("ox-selected", row === table.selected);
      line.classList.toggle("ox-active", row === active);
      line.id = row === active ? activeId : "";
      row += 1;
    }
    grid.setAttribute("aria-activedescendant", activeId);
  }

  /** @param {Table} latest */
  function drawGrid({ columns, sort, actions, total, empty }) {
    const latestHeading = JSON.stringify([columns, sort, actions]);
    if (heading !== latestHeading) {
      heading = latestHeading;
      const focused = [...head.querySelectorAll("button")].findIndex((b) => b.matches(":focus"));
      layOutColumns(grid, columns, actions);
      fill(head, headRow(columns, sort, actions, send));
      head.querySelectorAll("button")[focused]?.focus();
      lines = new Map();
    }
    body.style.height = `${Math.min(total * ROW, TALLEST)}px`;
    grid.ariaRowCount = String(total + 1);
    grid.hidden = total === 0;
    hint.hidden = total > 0;
    hint.textContent = empty;
  }

  scroller.onscroll = () => {
    scrolled = scroller.scrollTop;
    // Our own scrolling has set `offset` already, and more exactly than a stretched pixel tells.
    if (!scroller.clientHeight || Math.abs(scrolled - offset / stretch()) < 1) return;
    offset = scrolled * stretch();
    moveScroller();
    drawRows();
    fetchRows();
  };
  new ResizeObserver(([{ contentRect }]) => {
    room = contentRect.height;
    restore();
  }).observe(scroller);

  body.onclick = (event) => {
    const { target } = event;
    const line = /** @type {Element} */ (target).closest("tr");
    if (!line || !table || !isFirstClick(event)) return;
    active = Number(line.ariaRowIndex) - 2;
    grid.focus({ preventScroll: true });
    drawRows();
    if (!(/** @type {Element} */ (target).closest("button"))) press("Enter");
  };

  /** @param {string} key Enter chooses the active row. Space and Delete press its button. */
  function press(key) {
    const row = table?.rows[active - table.start];
    if (row && key === "Enter") send("choose_row", row.number);
    else if (row?.action && (key === " " || row.action[0] === "remove")) {
      send(row.action[2], row.action[3]);
    }
  }

  grid.onkeydown = (event) => {
    if (!table || event.target !== grid || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = Math.max(Math.floor(sight() / ROW) - 1, 1);
    const from = active < 0 ? Math.ceil(offset / ROW) - 1 : active;
    const to = {
      ArrowUp: from - 1,
      ArrowDown: from + 1,
      PageUp: from - page,
      PageDown: from + page,
      Home: 0,
      End: table.total - 1,
    }[event.key];
    if (to !== undefined) {
      active = clamp(to, 0, table.total - 1);
      reveal(active);
      drawRows();
      fetchRows();
    } else if (["Enter", " ", "Delete"].includes(event.key)) press(event.key);
    else return;
    event.preventDefault();
    event.stopPropagation();
  };

  return {
    element: scroller,
    /** Scroll back to where it was: an element forgets that when it is hidden. */
    restore,
    /** @param {Table} latest */
    update(latest) {
      const before = table;
      table = latest;
      drawGrid(latest);
      if (latest.jump.count !== (before?.jump.count ?? 0)) {
        destination = latest.jump.row;
        active = latest.jump.row === latest.selected ? latest.jump.row : -1;
        isWanting = false;
      }
      redraw();
      clearTimeout(asking);
      asking = 0;
      if (isWanting) fetchRows();
      // Another view of the widget has scrolled, or the page was loaded again.
      else if (!holds(0)) {
        offset = (latest.start + latest.rows.length / 2) * ROW - sight() / 2;
        redraw();
      }
    },
  };
}

/**
 * Make `children` the parent's, without touching those that are in place.
 * @param {Element} parent
 * @param {Element[]} children
 */
function replaceChanged(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}
