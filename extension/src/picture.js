// The drawing. The kernel puts each box and wire on a line of its own, so that after a step only
// the few that changed are parsed and replaced.

/** @import { Area } from "./camera.js" */
/** @typedef {Area & {element: SVGGElement}} Place Where a box lies on the sheet. */

/** @param {string} source */
const parse = (source) => new DOMParser().parseFromString(source, "image/svg+xml").documentElement;

export class Picture {
  /** @type {string[]} */
  #lines = [];
  /** @type {WeakMap<Element, Place>} */
  #places = new WeakMap();

  /** @param {HTMLElement} sheet */
  constructor(sheet) {
    this.sheet = sheet;
  }

  /**
   * @param {string} source
   * @returns {boolean} Whether the layout is another one.
   */
  show(source) {
    const [before, lines] = [this.#lines, source.split("\n")];
    const svg = this.sheet.firstElementChild;
    this.#lines = lines;
    if (!svg || before.length !== lines.length || before[0] !== lines[0]) {
      this.sheet.replaceChildren(parse(source));
      return true;
    }
    const changed = [...lines.keys()].filter((n) => lines[n] !== before[n]);
    const fresh = [
      ...parse([lines[0], ...changed.map((n) => lines[n]), "</svg>"].join("")).children,
    ];
    const stale = [...svg.children];
    for (const [i, n] of changed.entries()) stale[n - 1].replaceWith(fresh[i]);
    return false;
  }

  /** @param {string} key */
  find(key) {
    return this.sheet.querySelector(`[data-key="${key}"]`);
  }

  /** @param {string} key */
  placeOf(key) {
    const element = this.find(key);
    return element instanceof SVGGElement ? this.#place(element) : undefined;
  }

  /** The open groups and the boxes. A place is the same object until its box is drawn anew. */
  places() {
    /** @type {NodeListOf<SVGGElement>} */
    const found = this.sheet.querySelectorAll("[data-key]");
    return [...found].map((element) => this.#place(element));
  }

  /** @param {SVGGElement} element It is read in a way that forces no reflow. */
  #place(element) {
    let place = this.#places.get(element);
    if (!place) {
      const origin = /** @type {SVGSVGElement} */ (element.ownerSVGElement).viewBox.baseVal;
      const { e, f } = element.transform.baseVal[0].matrix;
      const { width, height } = /** @type {SVGRectElement} */ (element.querySelector("rect"));
      const [x, y] = [e - origin.x, f - origin.y];
      place = { element, x, y, width: width.baseVal.value, height: height.baseVal.value };
      this.#places.set(element, place);
    }
    return place;
  }
}
