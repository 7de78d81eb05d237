// A report's inspector: the selected node and value, as they were rendered in advance.

import { LeftOut } from "./contents.js";

/** @import { Inspector } from "../src/inspector.js" */
/** @import { ValueDetails } from "../src/inspector-value.js" */
/** @import { CloseUp } from "../src/tensor.js" */
/** @import { Archive, Piece } from "./contents.js" */

/** @typedef {ValueDetails & {views: [index: number[], closeUp: Piece][]}} Value */

export class ReportInspector {
  /** @type {Omit<Inspector, "value">} */
  #node = { node: null, ports: { rows: [], unlisted: 0 } };
  /** @type {Value | null} */
  #value = null;
  /** @type {CloseUp | null} */
  #closeUp = null;
  /** The exact cells around the focus are for a map that is zoomed in on. */
  magnified = false;

  /** @param {Archive} archive */
  constructor(archive) {
    this.archive = archive;
  }

  /**
   * @param {Piece} node
   * @param {Piece | null} value
   */
  show(node, value) {
    const { piece } = this.archive;
    const { node: details, ports } = piece(node);
    this.#node = {
      node: details && { ...details, documentation: piece(details.documentation) },
      ports,
    };
    this.#value = value === null ? null : piece(value);
    this.#closeUp = this.#value?.closeUp ?? null;
  }

  /** @param {string} name */
  hasPort(name) {
    return this.#node.ports.rows.some((port) => port.name === name);
  }

  /** @param {number[]} index */
  focus(index) {
    const { closeUp, views = [] } = this.#value ?? {};
    const view = views.find(([place]) => `${place}` === `${index}`);
    if (closeUp && `${closeUp.index}` === `${index}`) this.#closeUp = closeUp;
    else if (view) this.#closeUp = this.archive.piece(view[1]);
    else throw new LeftOut("the numbers around that element");
  }

  /** @returns {Inspector} */
  render() {
    const [value, whole] = [this.#value, this.#closeUp];
    const picture = whole?.picture ?? null;
    const closeUp =
      whole && picture && !this.magnified
        ? { ...whole, picture: { ...picture, detail: null } }
        : whole;
    return { ...this.#node, value: value && { ...value, closeUp } };
  }
}
