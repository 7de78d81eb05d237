// A report's tabs. All their rows are here, so they are sorted and filtered in the browser.

/** @import { Row } from "../src/tab-cells.js" */
/** @import { Table } from "../src/tab-rows.js" */
/** @import { Tables } from "../src/tables.js" */

/**
 * @typedef {[action: string, target: unknown]} Command
 *
 * @typedef {object} WholeTable
 * @property {string} title
 * @property {number} tally
 * @property {Table} table Without rows.
 * @property {string} noun
 * @property {(Omit<Row, "number"> & {goal: Command, words: string})[]} rows In the first order.
 * @property {number[][]} orders For each column, the rows from least to greatest.
 */

const WINDOW = 128;

export class ReportTables {
  /** Shared by the tables, since the profile's take turns in one place on screen. */
  #jump = { row: 0, count: 0 };
  #middle = 0;
  /** @type {number | null} */
  #marked = null;

  /** @param {WholeTable[]} tables */
  constructor(tables) {
    this.tables = tables.map((whole) => ({ ...whole, query: "", sort: whole.table.sort }));
    this.shown = this.tables[0];
  }

  /** @param {string} title */
  open(title) {
    this.#turnTo((table) => table.title === title);
  }

  /** @param {string} grouping */
  group(grouping) {
    this.#turnTo(({ table }) => table.extras.grouping === grouping);
  }

  /** @param {string} query */
  filter(query) {
    this.shown.query = query;
    this.#jumpTo(0);
  }

  /**
   * Largest numbers first; then the other way; then as at first.
   * @param {string} title
   */
  sort(title) {
    const { table, sort } = this.shown;
    if (!sort) return;
    const first = table.columns.find((column) => column.title === title)?.kind === "number";
    if (sort[0] !== title) this.shown.sort = [title, first];
    else if (sort[1] === first || sort === table.sort) this.shown.sort = [title, !sort[1]];
    else this.shown.sort = table.sort;
    this.#jumpTo(0);
  }

  /** @param {number} middle */
  scroll(middle) {
    this.#middle = middle;
  }

  /** @param {number} number */
  choose(number) {
    this.#marked = number;
    return this.shown.rows[number].goal;
  }

  /**
   * @param {(goal: Command) => boolean} isSelected
   * @param {boolean} follow Whether to scroll to the selection, if it is another row now.
   * @returns {Tables}
   */
  render(isSelected, follow) {
    const { title, table, noun, rows, query, sort } = this.shown;
    const numbers = this.#listed();
    if (this.#marked === null || !isSelected(rows[this.#marked].goal)) {
      const row = numbers.findIndex((number) => isSelected(rows[number].goal));
      this.#marked = numbers[row] ?? null;
      if (row >= 0 && follow) this.#jumpTo(row);
    }
    const start = Math.max(Math.min(this.#middle - WINDOW / 2, numbers.length - WINDOW), 0);
    const selected = numbers.indexOf(this.#marked ?? -1);
    return {
      tabs: this.tables.map((other) => [other.title, other.tally]),
      open: title,
      table: {
        ...table,
        query,
        sort,
        start,
        total: numbers.length,
        rows: numbers.slice(start, start + WINDOW).map((n) => ({ ...rows[n], number: n })),
        selected: selected < 0 ? null : selected,
        jump: this.#jump,
        empty: rows.length > 0 ? `No ${noun} matches the filter.` : table.empty,
        size: query ? `${numbers.length.toLocaleString("en")} of ${table.size}` : table.size,
      },
    };
  }

  #listed() {
    const { table, rows, orders, query, sort } = this.shown;
    const words = query.toLowerCase().split(/\s+/);
    const column = table.columns.findIndex(({ title }) => title === sort?.[0]);
    const sorted = () => (sort?.[1] ? orders[column].toReversed() : orders[column]);
    const numbers = sort === table.sort ? [...rows.keys()] : sorted();
    return numbers.filter((number) => words.every((word) => rows[number].words.includes(word)));
  }

  /** @param {(table: WholeTable) => boolean} fits */
  #turnTo(fits) {
    if (fits(this.shown)) return;
    this.shown = this.tables.find(fits) ?? this.shown;
    this.#marked = null;
    this.#jumpTo(0);
  }

  /** @param {number} row */
  #jumpTo(row) {
    this.#jump = { row, count: this.#jump.count + 1 };
    this.#middle = row;
  }
}
