// Pan and zoom. They stay in the browser, so they work while the kernel is busy.

import { onRelease } from "./pointer.js";

/** @typedef {{x: number, y: number, width: number, height: number}} Area */

const DRAG_THRESHOLD = 4;
const SMALLEST = 0.05;
const LARGEST = 3;
const LEGIBLE = 0.75;
const READABLE = 0.9;
const EDGE = 36;
const MINIMAP = { width: 105, height: 135 };

/**
 * @param {Area} a
 * @param {Area} b
 */
function union(a, b) {
  const [x, y] = [Math.min(a.x, b.x), Math.min(a.y, b.y)];
  const width = Math.max(a.x + a.width, b.x + b.width) - x;
  return { x, y, width, height: Math.max(a.y + a.height, b.y + b.height) - y };
}

export class Camera {
  x = 0;
  y = 0;
  scale = 1;
  onmove = () => {};
  /** The viewport's size. Asking for it would make the browser lay the notebook out anew. */
  #room = { clientWidth: 0, clientHeight: 0 };
  /** @type {Area | null} Until the next move. */
  #included = null;

  /**
   * @param {HTMLElement} viewport
   * @param {HTMLElement} sheet The child that moves.
   */
  constructor(viewport, sheet) {
    this.viewport = viewport;
    this.sheet = sheet;
    viewport.addEventListener("pointerdown", (event) => this.#drag(event));
    viewport.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  /** Show the whole sheet, or its top if it would have to shrink below `smallest`. */
  fit(smallest = SMALLEST) {
    const { clientWidth, clientHeight } = this.#room;
    const { width, height } = this.size();
    const whole = Math.min(clientWidth / width, clientHeight / height, 1);
    this.scale = Math.max(whole, smallest);
    this.x = (clientWidth - width * this.scale) / 2;
    this.y = Math.max((clientHeight - height * this.scale) / 2, 0);
    this.panBy(0, 0);
  }

  /**
   * Show a new graph: all of it if that is readable, and else its top, where its boxes are.
   * @param {Area[]} boxes
   */
  start(boxes) {
    this.fit();
    const across = this.#room.clientWidth / this.size().width;
    if (this.scale < LEGIBLE) this.fit(Math.min(Math.max(across, LEGIBLE), READABLE));
    const view = this.visible();
    const first = boxes.filter(({ y, height }) => y + height < view.y + view.height);
    if (first.length === 0) return;
    const left = Math.min(...first.map(({ x }) => x));
    const right = Math.max(...first.map(({ x, width }) => x + width));
    const top = first.reduce((a, b) => (b.y < a.y ? b : a));
    const middle = right - left > 2 * view.width ? top.x + top.width / 2 : (left + right) / 2;
    this.centreOn(middle, view.y + view.height / 2);
    this.settle();
  }

  /** Zoom in, if the text is too small to read. */
  makeReadable() {
    if (this.scale < LEGIBLE) this.zoomBy(READABLE / this.scale);
  }

  /** The sheet's size at scale 1. It forces no reflow. */
  size() {
    const { width = 1, height = 1 } = this.sheet.querySelector("svg")?.viewBox.baseVal ?? {};
    return { width, height };
  }

  /** @returns {Area} The part of the sheet that the viewport covers. */
  visible() {
    const { clientWidth, clientHeight } = this.#room;
    const s = this.scale;
    return { x: -this.x / s, y: -this.y / s, width: clientWidth / s, height: clientHeight / s };
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  centreOn(x, y) {
    const { x: left, y: top, width, height } = this.visible();
    this.panBy((left + width / 2 - x) * this.scale, (top + height / 2 - y) * this.scale);
  }

  /**
   * Keep what is in the middle there, and in view what was last brought there.
   * @param {{width: number, height: number}} size
   */
  resize({ width, height }) {
    const [before, included] = [this.#room, this.#included];
    this.#room = { clientWidth: width, clientHeight: height };
    this.panBy(before.clientWidth && (width - before.clientWidth) / 2, 0);
    if (included) this.include(included);
  }

  /**
   * Bring an area into view, moving only if it is out of view or under the minimap.
   * @param {Area} area
   * @param {Area} also Comes along if there is room for both.
   */
  include(area, also = area) {
    const { clientWidth, clientHeight } = this.#room;
    const [s, both] = [this.scale, union(area, also)];
    const fits = Math.min(clientWidth - both.width * s, clientHeight - both.height * s) >= 2 * EDGE;
    const { x, y, width, height } = fits ? both : area;
    const isCovered =
      this.x + (area.x + area.width) * s > clientWidth - MINIMAP.width &&
      this.y + (area.y + area.height) * s > clientHeight - MINIMAP.height;
    /** @type {(start: number, size: number, room: number) => number} */
    const shift = (start, size, room) => {
      if (!isCovered && start >= EDGE && start + size <= room - EDGE) return 0;
      return Math.max((room - size) / 2, EDGE) - start;
    };
    this.panBy(
      shift(this.x + x * s, width * s, clientWidth),
      shift(this.y + y * s, height * s, clientHeight),
    );
    this.#included = area;
  }

  /** Use the room at the edges: a sheet that fits is centred, and a larger one fills the view. */
  settle() {
    /** @type {(at: number, size: number, room: number) => number} */
    const within = (at, size, room) =>
      size <= room ? (room - size) / 2 : Math.min(Math.max(at, room - size), 0);
    const { width, height } = this.size();
    this.x = within(this.x, width * this.scale, this.#room.clientWidth);
    this.y = within(this.y, height * this.scale, this.#room.clientHeight);
    this.panBy(0, 0);
  }

  /**
   * @param {number} dx
   * @param {number} dy
   */
  panBy(dx, dy) {
    this.#included = null;
    this.x += dx;
    this.y += dy;
    this.sheet.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
    this.onmove();
  }

  /** @param {number} factor */
  zoomBy(factor, x = this.#room.clientWidth / 2, y = this.#room.clientHeight / 2) {
    const scale = Math.min(Math.max(this.scale * factor, SMALLEST), LARGEST);
    const growth = scale / this.scale - 1;
    this.scale = scale;
    this.panBy((this.x - x) * growth, (this.y - y) * growth);
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    if (event.ctrlKey || event.metaKey) {
      const { x, y } = this.viewport.getBoundingClientRect();
      const turn = Math.min(Math.max(event.deltaY, -40), 40);
      this.zoomBy(Math.exp(-turn / 160), event.clientX - x, event.clientY - y);
    } else if (this.viewport.matches(":focus")) {
      this.panBy(-event.deltaX, -event.deltaY);
    } else {
      return; // Until the graph has been clicked, the wheel belongs to the notebook.
    }
    event.preventDefault();
  }

  /** @param {PointerEvent} start */
  #drag(start) {
    if (start.button !== 0) return;
    let last = start;
    /** @param {PointerEvent} event */
    const move = (event) => {
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === start && Math.hypot(dx, dy) < DRAG_THRESHOLD) return;
      // Capturing also keeps the release from counting as a click on a box.
      this.viewport.setPointerCapture(event.pointerId);
      this.panBy(dx, dy);
      last = event;
    };
    window.addEventListener("pointermove", move, { signal: onRelease() });
  }
}
