// A report's graph: it chooses among the drawings at hand, and marks the selection in them.

import { LeftOut } from "./contents.js";

/** @import { Graph } from "../src/graph.js" */
/** @import { Archive, Spot } from "./contents.js" */

/** @typedef {(action: string, target: any) => boolean} Offers Whether a command has an answer. */

export class ReportGraph {
  sheet = 0;
  drawing = 0;
  /** @type {number[]} The groups that the breadcrumbs go through. */
  trail = [];
  spotlight = "";
  spotlights = 0;
  /** Whether the chain's path is lit. */
  traced = false;

  /** @param {Archive} archive */
  constructor(archive) {
    this.archive = archive;
    this.colouring = archive.colourings[0];
    this.highlighted = archive.highlighted;
    this.traced = archive.links.length > 0;
  }

  get #sheet() {
    return this.archive.sheets[this.sheet];
  }

  get #open() {
    return this.#sheet.drawings[this.drawing].open;
  }

  /** @param {number} sheet */
  show(sheet) {
    Object.assign(this, { sheet, drawing: 0, trail: [], spotlight: "" });
  }

  /**
   * Go as far down towards a node as the drawings do.
   * @param {Spot} node
   */
  reveal({ sheet, groups, box }) {
    if (sheet !== this.sheet) this.show(sheet);
    const depths = [...groups.keys(), groups.length].reverse();
    const depth = depths.find((n) => this.#turnTo(groups.slice(0, n), null)) ?? 0;
    this.trail = groups.slice(0, depth);
    this.#spot(depth < groups.length ? `g${groups[depth]}` : box);
  }

  /** @param {[sheet: number | null, box: string]} terminal */
  revealTerminal([sheet, box]) {
    if (sheet === null) throw new LeftOut("that body");
    if (sheet !== this.sheet) this.show(sheet);
    this.#spot(box);
  }

  /**
   * Follow a click on a node, or on one of its values. Nothing opens or closes.
   * @param {Spot} node
   */
  pointAt({ groups }) {
    this.trail = groups.filter((group) => this.#open.includes(group));
  }

  /** @param {number} group */
  toggle(group) {
    const [opened, closed] = this.#toggled(group);
    if (!this.#turnTo(opened, closed)) throw new LeftOut("that view of the graph");
    this.trail = opened;
    this.#spot(`g${group}`);
  }

  /**
   * @param {string | undefined} box
   * @param {string | null} value
   * @param {Offers} offers
   * @returns {Graph}
   */
  render(box, value, offers) {
    /** @type {Offers} */
    const isHere = (action, target) =>
      action === "toggle"
        ? this.#nearest(...this.#toggled(target)) !== undefined
        : offers(action, target);
    const { archive, colouring, highlighted, traced } = this;
    const unlit = [
      ...(highlighted ? [] : ["ox-lit", "ox-dimmed"]),
      ...(traced ? [] : ["ox-traced"]),
    ];
    const { lines, looks } = archive.piece(this.#sheet.drawings[this.drawing].piece);
    for (const [number, line] of looks[colouring].changes) lines[number] = line;
    const { legend } = /** @type {Graph["tools"]} */ (looks[colouring]);
    const swatches = legend.swatches.filter(([className]) => traced || className !== "ox-path");
    const groups = this.trail.map((target) => {
      return { label: this.#sheet.groups[target][0], action: "toggle", target };
    });
    return {
      svg: marked(lines, box, value, unlit, isHere),
      crumbs: [...this.#sheet.crumbs, ...groups],
      spotlight: this.spotlight,
      spotlights: this.spotlights,
      tools: {
        colouring,
        colourings: archive.colourings.map((name) => [name, ""]),
        legend: { ...legend, swatches },
        shapesHidden: null,
        reach: null,
        highlighted: highlighted || traced,
      },
      index: { start: 0, total: archive.index.length, entries: archive.index },
      backlog: null,
    };
  }

  /**
   * @param {number} group
   * @returns {[opened: number[], closed: number | null]} What a click on it asks for.
   */
  #toggled(group) {
    const [, around] = this.#sheet.groups[group];
    return this.#open.includes(group) ? [around, group] : [[...around, group], null];
  }

  /** @type {(opened: number[], closed: number | null) => boolean} */
  #turnTo(opened, closed) {
    const found = this.#nearest(opened, closed);
    this.drawing = found ?? this.drawing;
    return found !== undefined;
  }

  /**
   * Of the drawings that fit, find the one most like the present one.
   * @param {number[]} opened
   * @param {number | null} closed
   * @returns {number | undefined}
   */
  #nearest(opened, closed) {
    const now = this.#open;
    const fitting = [...this.#sheet.drawings.entries()]
      .filter(([, { open }]) => opened.every((group) => open.includes(group)))
      .filter(([, { open }]) => closed === null || !open.includes(closed))
      .map(([number, { open }]) => {
        const shared = open.filter((group) => now.includes(group)).length;
        return { number, changes: open.length + now.length - 2 * shared };
      });
    return fitting.sort((a, b) => a.changes - b.changes)[0]?.number;
  }

  /** @param {string} key */
  #spot(key) {
    this.spotlight = key;
    this.spotlights += 1;
  }
}

/**
 * @param {string[]} lines
 * @param {string | undefined} box
 * @param {string | null} value
 * @param {string[]} unlit The classes to take away.
 * @param {Offers} offers
 */
function marked(lines, box, value, unlit, offers) {
  const svg = new DOMParser().parseFromString(lines.join(""), "image/svg+xml").documentElement;
  svg.querySelector(`[data-key="${box}"]`)?.classList.add("ox-selected");
  for (const element of svg.querySelectorAll('[data-action="value"]')) {
    const name = JSON.parse(element.getAttribute("data-target") ?? "");
    element.classList.toggle("ox-selected", name === value);
  }
  for (const element of svg.querySelectorAll("[data-action]")) {
    const target = JSON.parse(element.getAttribute("data-target") ?? "null");
    const action = element.getAttribute("data-action") ?? "";
    if (!offers(action, target)) element.removeAttribute("data-action");
  }
  for (const name of unlit) {
    for (const element of svg.querySelectorAll(`.${name}`)) element.classList.remove(name);
  }
  const writer = new XMLSerializer();
  const pieces = [...svg.children].map((piece) => writer.serializeToString(piece));
  return [lines[0], ...pieces, "</svg>"].join("\n");
}
