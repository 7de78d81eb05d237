// A report's inspector: the selected node and value, as they were rendered in advance.

import { LeftOut } from "./contents.js";

/** @import { Inspector } from "../src/inspector.js" */
/** @import { ValueDetails } from "../src/inspector-value.js" */
/** @import { Archive, Piece } from "./contents.js" */
/** @import { Offers } from "./report-graph.js" */

/** @typedef {ValueDetails} View A value with one element in focus, and one error drawn. */

/** @param {View} view */
const errorOf = (view) => view.error?.drawn ?? "total";

export class ReportInspector {
  /** @type {Omit<Inspector, "value">} */
  #node = { node: null, ports: { rows: [], unlisted: 0 } };
  /** @type {View[]} */
  #views = [];
  /** @type {View | null} */
  #shown = null;
  /** @type {Map<string, Piece | null>} A culprit's ports, in the run that it was blamed in. */
  values = new Map();
  #error = "total";
  /** The exact cells around the focus are for a map that is zoomed in on. */
  magnified = false;

  /** @param {Archive} archive */
  constructor(archive) {
    this.archive = archive;
  }

  /**
   * A culprit's operand opens where the worst element of the result lies.
   * @param {Piece} node
   * @param {Piece | null} value
   */
  show(node, value) {
    const { piece } = this.archive;
    const { node: details, ports, operands, values } = piece(node);
    this.values = new Map(values);
    this.#node = {
      node: details && { ...details, documentation: piece(details.documentation) },
      ports,
    };
    [this.#views, this.#shown] = [[], null];
    if (value === null) return;
    const first = piece(value);
    /** @type {Record<string, Piece>} By error. */
    const underWorst = new Map(operands).get(first.name) ?? {};
    const wanted = underWorst[this.#error] ?? underWorst.total;
    this.#views = [first, ...[...first.views, ...Object.values(underWorst)].map(piece)];
    this.#shown = wanted === undefined ? (this.#drawing(this.#error)[0] ?? first) : piece(wanted);
  }

  /** @param {string} name */
  hasPort(name) {
    return this.#node.ports.rows.some((port) => port.name === name);
  }

  /** @param {number[]} index */
  focus(index) {
    const views = this.#shown ? this.#drawing(errorOf(this.#shown)) : [];
    const view = views.find(({ closeUp }) => `${closeUp?.index}` === `${index}`);
    if (!view) throw new LeftOut("the numbers around that element");
    this.#shown = view;
  }

  /** @param {string} error */
  draw(error) {
    this.#error = error;
    this.#shown = this.#drawing(error)[0] ?? this.#shown;
  }

  /**
   * @param {Offers} offers
   * @returns {Inspector}
   */
  render(offers) {
    const { node, ports } = this.#node;
    const rows = ports.rows.filter(({ name }) => offers("value", name));
    const bodies = node?.bodies.filter(([, body]) => offers("body", [node.id, body])) ?? [];
    return {
      node: node && { ...node, bodies },
      ports: { rows, unlisted: ports.unlisted + ports.rows.length - rows.length },
      value: this.#shown && this.#offeringWhatIsHere(this.#shown),
    };
  }

  /**
   * @param {View} view
   * @returns {View}
   */
  #offeringWhatIsHere(view) {
    const { closeUp, error } = view;
    if (!closeUp) return { ...view, places: {} };
    const reachable = this.#drawing(errorOf(view)).map((other) => other.closeUp?.index ?? []);
    const places = Object.entries(view.places).filter(([, index]) =>
      reachable.some((other) => `${other}` === `${index}`),
    );
    const picture = closeUp.picture && {
      ...closeUp.picture,
      whole: this.archive.piece(Number(closeUp.picture.whole)),
      detail: this.magnified ? closeUp.picture.detail : null,
    };
    return {
      ...view,
      places: Object.fromEntries(places),
      error: error && { ...error, choices: error.choices.filter((e) => this.#drawing(e).length) },
      closeUp: { ...closeUp, picture, reachable },
    };
  }

  /** @param {string} error */
  #drawing(error) {
    return this.#views.filter((view) => errorOf(view) === error);
  }
}
