// Zoom and pan over a plane of elements. Every pair is rows, then columns.

import { clamp } from "./numbers.js";

const LARGEST_ELEMENT = 28; // Pixels.

export class Lens {
  zoom = 1;
  /** The size of the picture. */
  pixels = [1, 1];

  /** @param {number[]} sizes */
  constructor(sizes) {
    this.sizes = sizes;
    this.centre = sizes.map((size) => size / 2);
  }

  /** Elements per pixel, along the more crowded axis, when the whole plane shows. */
  get #crowding() {
    return Math.max(...this.sizes.map((size, axis) => size / this.pixels[axis]));
  }

  get deepestZoom() {
    return Math.max(this.#crowding * LARGEST_ELEMENT, 1);
  }

  /** The more crowded axis zooms first, until elements are square. */
  get spans() {
    const density = this.#crowding / this.zoom;
    const span = (/** @type {number} */ axis) => Math.max(density * this.pixels[axis], 1);
    return this.sizes.map((size, axis) => (this.zoom > 1 ? Math.min(span(axis), size) : size));
  }

  get starts() {
    return this.spans.map((span, a) => clamp(this.centre[a] - span / 2, 0, this.sizes[a] - span));
  }

  /** The elements in view, as a start and a stop on each axis. */
  get window() {
    const { spans, sizes } = this;
    return this.starts.map((start, axis) => [
      Math.floor(start),
      Math.min(Math.ceil(start + spans[axis]), sizes[axis]),
    ]);
  }

  /**
   * The element that each pixel along an axis shows.
   * @param {number} axis
   */
  elements(axis) {
    const [start, count] = [this.starts[axis], this.pixels[axis]];
    const stride = this.spans[axis] / count;
    const found = Array.from({ length: count }, (_, i) => Math.floor(start + (i + 0.5) * stride));
    // The last cell can be narrower than a pixel, and must show all the same.
    if (stride > 1) found[count - 1] = this.window[axis][1] - 1;
    return found;
  }

  /**
   * The pixel at an element's middle, or null if it is out of view.
   * @param {number[]} element
   */
  pixelOf(element) {
    const { starts, spans, pixels } = this;
    const shares = element.map((i, axis) => (i + 0.5 - starts[axis]) / spans[axis]);
    return shares.every((s) => s >= 0 && s <= 1) ? shares.map((s, a) => s * pixels[a]) : null;
  }

  /**
   * @param {number} factor
   * @param {number[]} pixel What it shows stays where it is.
   */
  zoomBy(factor, pixel = this.pixels.map((count) => count / 2)) {
    const shares = pixel.map((at, axis) => at / this.pixels[axis]);
    const { starts, spans } = this;
    this.zoom = clamp(this.zoom * factor, 1, this.deepestZoom);
    this.centre = this.spans.map(
      (span, a) => starts[a] + shares[a] * spans[a] + (0.5 - shares[a]) * span,
    );
  }

  /** @param {number[]} pixels */
  panBy(pixels) {
    const { spans } = this;
    this.centre = this.starts.map((s, a) => s + spans[a] * (0.5 - pixels[a] / this.pixels[a]));
  }

  /** @param {number[]} element */
  centreOn(element) {
    this.centre = element.map((i) => i + 0.5);
  }
}
