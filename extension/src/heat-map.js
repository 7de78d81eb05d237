// Heat maps side by side, which zoom and pan as one and fetch finer cells as they do.

import { paletteFor } from "./colours.js";
import { div, facts, fill, h, iconButton } from "./dom.js";
import { paint, snapped, Tiling } from "./heat-canvas.js";
import { cellAt, decode, strongestChannel } from "./heat-cells.js";
import { Lens } from "./heat-lens.js";
import { clamp, counted, exactText, roundedText } from "./numbers.js";
import { onRelease } from "./pointer.js";
import { slot } from "./slot.js";

/** @import { Cells, Layer } from "./heat-cells.js" */
/** @import { Facts, Send } from "./screen.js" */
/** @import { CloseUp } from "./tensor.js" */

/**
 * @typedef {object} Picture
 * @property {number[]} sizes Channels, rows and columns.
 * @property {number} across How many channels lie side by side.
 * @property {number} page How many channels show at a time.
 * @property {boolean} magnitudes Whether the elements are complex.
 * @property {Layer} whole
 * @property {Layer | null} detail
 */

const SPACING = 8;
const ZOOM_STEP = 3;
const FETCH_DELAY_MS = 80;
const DRAG_THRESHOLD = 4;

/** @param {ArrayLike<number | bigint>} cells */
const areZeros = (cells) => Array.from(cells).every((cell) => Number(cell) === 0);

/** @param {Send} send */
export function createHeatMaps(send) {
  /** @type {{closeUp: CloseUp, picture: Picture, whole: Cells, detail: Cells | null} | null} */
  let shown = null;
  /** @type {Tiling} */
  let tiling;
  let lens = new Lens([1, 1]);
  let [plane, room, fetching] = ["", 0, 0];
  /** @type {number[]} */
  let focus = [];
  /** @type {{map: number, point: number[]} | null} */
  let hovered = null;

  const figures = [0, 1, 2].map(createFigure);
  const tip = h("div", { className: "ox-readout", hidden: true });
  const legend = div("ox-heat-legend");
  const zoomIn = iconButton("M8 3v10M3 8h10", "Magnify the heat map", () => zoom(ZOOM_STEP));
  const zoomOut = iconButton("M3 8h10", "Shrink the heat map", () => zoom(1 / ZOOM_STEP));
  const fit = iconButton("M3 6V3h3M10 3h3v3M13 10v3h-3M6 13H3v-3", "Whole heat map", () => zoom(0));
  const maps = h("div", { className: "ox-maps", tabIndex: 0, role: "group" });
  maps.ariaLabel = "Heat map. Plus and minus magnify.";
  const element = div("ox-heat", maps, div("ox-heat-key", legend, zoomIn, zoomOut, fit), tip);

  // A change of theme sends no event, but the style sheet makes it start a transition here.
  // Hiding cancels that, or prevents it, and JupyterLab hides everything as it changes the theme.
  let palette = paletteFor(maps);
  const followTheme = () => {
    const before = palette;
    palette = paletteFor(maps);
    if (palette !== before) draw();
  };
  maps.ontransitionend = maps.ontransitioncancel = followTheme;
  new ResizeObserver(followTheme).observe(maps);

  maps.onkeydown = (event) => {
    const factor = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP }[event.key];
    if (!factor || event.ctrlKey || event.metaKey) return;
    event.stopPropagation();
    zoom(factor);
  };

  /** @param {number} map */
  function createFigure(map) {
    const canvas = h("canvas", { role: "img" });
    const [caption, limit, ring] = [h("figcaption"), h("span"), div("ox-ring")];
    const numbers = slot(tileNumbers);
    const figure = h("figure", {}, caption, limit, div("ox-map", canvas, numbers.element, ring));
    /** @param {MouseEvent} event */
    const pointOf = ({ clientX, clientY }) => {
      const { top, left } = canvas.getBoundingClientRect();
      return [clientY - top, clientX - left];
    };
    /** @type {(factor: number, event: MouseEvent) => void} */
    const zoomAt = (factor, event) => {
      lens.zoomBy(factor, tiling.locate(pointOf(event)).pixel);
      moved();
    };
    let dragged = false;
    canvas.onpointerdown = (press) => {
      if (press.button !== 0) return;
      let last = press;
      dragged = false;
      /** @param {PointerEvent} event */
      const drag = (event) => {
        const by = [event.clientY - last.clientY, event.clientX - last.clientX];
        dragged ||= lens.zoom > 1 && Math.hypot(...by) > DRAG_THRESHOLD;
        if (!dragged) return;
        last = event;
        lens.panBy(by);
        moved();
      };
      window.addEventListener("pointermove", drag, { signal: onRelease() });
    };
    canvas.onclick = (event) => {
      const cell = !dragged && cellUnder(map, pointOf(event));
      if (cell && shown && !shown.closeUp.reachable) send("focus", indexOf(shown.closeUp, cell));
    };
    canvas.ondblclick = (event) => zoomAt(event.shiftKey ? 1 / ZOOM_STEP : ZOOM_STEP, event);
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoomAt(2 ** (-Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY) / 40, 1)), event);
    };
    canvas.onmousemove = (event) => hover({ map, point: pointOf(event) });
    canvas.onmouseleave = () => hover(null);
    return { figure, canvas, caption, limit, numbers, ring, marks: /** @type {number[][]} */ ([]) };
  }

  function layers() {
    if (!shown) return [];
    return shown.detail && lens.zoom > 1 ? [shown.detail, shown.whole] : [shown.whole];
  }

  /** @type {(map: number, point: number[]) => ReturnType<typeof cellAt>} */
  function cellUnder(map, point) {
    const { channel, pixel } = tiling.locate(snapped(point, figures[map].marks));
    const place = pixel.map((at, axis) => lens.elements(axis)[at]);
    const cell = cellAt(layers(), [channel, ...place]);
    if (!cell || !tiling.inColour) return cell;
    return cellAt(layers(), [strongestChannel(cell.layer.values[map], cell.offset), ...place]);
  }

  /** @param {typeof hovered} where */
  function hover(where) {
    hovered = where;
    const cell = where && cellUnder(where.map, where.point);
    tip.hidden = !cell;
    if (!shown || !where || !cell) return;
    fill(tip, ...readout(shown.closeUp, cell));
    const [canvas, frame] = [figures[where.map].canvas, element].map((e) =>
      e.getBoundingClientRect(),
    );
    const x = canvas.left - frame.left + where.point[1] - tip.offsetWidth / 2;
    tip.style.left = `${clamp(x, 0, room - tip.offsetWidth)}px`;
    tip.style.top = `${canvas.top - frame.top + where.point[0] + 16}px`;
  }

  /** @param {number} factor */
  function zoom(factor) {
    const isOnFocus = lens.pixelOf(focus.slice(1));
    lens.zoomBy(factor);
    if (isOnFocus) lens.centreOn(focus.slice(1));
    moved();
  }

  function moved() {
    draw();
    clearTimeout(fetching);
    if (!shown?.whole.steps.some((step) => step > 1)) return;
    const fetch = () => send("magnify", lens.zoom > 1 ? lens.window : null);
    fetching = setTimeout(fetch, FETCH_DELAY_MS);
  }

  function draw() {
    if (!shown || room === 0) return;
    const { whole, picture, closeUp } = shown;
    const count = whole.maps.length;
    tiling = new Tiling(
      whole,
      picture.across,
      (room - SPACING * (count - 1)) / count,
      closeUp.inColour,
    );
    lens.pixels = tiling.tile;
    const [middle, corner] = [lens.pixelOf(focus.slice(1)), tiling.cornerOf(focus[0])];
    const kinds = whole.maps.flatMap(({ title, limit }, map) => {
      const figure = figures[map];
      const painted = paint(figure.canvas, layers(), map, tiling, lens, palette);
      figure.marks = painted.marks;
      figure.canvas.ariaLabel = figure.caption.textContent = title;
      const isRgb = closeUp.inColour && title !== "difference";
      figure.limit.textContent = isRgb ? "" : `±${roundedText(limit, 2)}`;
      figure.numbers.show(tiling.across > 1 && tiling);
      figure.ring.hidden = !middle;
      if (middle)
        figure.ring.style.translate = `${corner[1] + middle[1]}px ${corner[0] + middle[0]}px`;
      return [...painted.kinds];
    });
    const limit = count === 1 ? roundedText(whole.maps[0].limit, 2) : "";
    const specials = [...new Set(kinds)]
      .sort()
      .map((kind) => swatch(`rgb(${palette.special[kind]})`, kind));
    const sampled = layers()[0].sampled && h("span", {}, "sampled");
    const hasScale = whole.maps.some((map) => map.limit > 0);
    const ramp = h("span", {}, `−${limit}`, swatch(palette.gradient, `+${limit}`, "ox-ramp"));
    const levels = `RGB from ${whole.range.map((end) => roundedText(end, 3)).join(" to ")}`;
    const scale = hasScale && (closeUp.inColour ? h("span", {}, levels) : ramp);
    // Such as a dead channel. Without a word, its map would look as if it had failed to load.
    const isBlank = !hasScale && whole.values.every(areZeros);
    const blank = isBlank && h("span", {}, "only zeros in this map");
    fill(legend, scale, blank, ...specials, sampled);
    element.classList.toggle("ox-magnified", lens.zoom > 1);
    zoomIn.ariaDisabled = String(lens.zoom >= lens.deepestZoom);
    zoomOut.ariaDisabled = fit.ariaDisabled = String(lens.zoom === 1);
    hover(hovered && hovered.map < count ? hovered : null);
  }

  return {
    element,
    maps,
    /**
     * @param {CloseUp | null} closeUp
     * @param {number} width
     */
    update(closeUp, width) {
      const picture = closeUp?.picture;
      element.hidden = !picture;
      [shown, room] = [null, width];
      if (!closeUp || !picture) return;
      const detail = picture.detail && decode(picture.detail);
      shown = { closeUp, picture, whole: decode(picture.whole), detail };
      const count = picture.whole.maps.length;
      if (maps.children.length !== count)
        fill(maps, ...figures.slice(0, count).map((f) => f.figure));
      const [oldPlane, oldFocus] = [plane, focus];
      plane = JSON.stringify([closeUp.shape, closeUp.axes.slice(1)]);
      focus = closeUp.axes.map((axis) => (axis === null ? 0 : closeUp.index[axis]));
      if (plane !== oldPlane) lens = new Lens(picture.sizes.slice(1));
      const wandered = `${focus}` !== `${oldFocus}` && !lens.pixelOf(focus.slice(1));
      if (wandered) lens.centreOn(focus.slice(1));
      if (wandered || (lens.zoom > 1 && !detail)) moved();
      else draw();
    },
  };
}

/** @typedef {NonNullable<ReturnType<typeof cellAt>>} Cell */

/** @type {(closeUp: CloseUp, cell: Cell) => number[]} Of the element that a cell holds. */
const indexOf = ({ index, axes }, { element }) =>
  index.map((i, a) => element[axes.indexOf(a)] ?? i);

/** @param {Tiling} tiling */
function tileNumbers(tiling) {
  return Array.from({ length: tiling.count }, (_, tile) => {
    const number = h("span", { className: "ox-tile-number" }, `${tiling.first + tile}`);
    const [top, left] = tiling.cornerOf(tiling.first + tile);
    number.style.translate = `${left}px ${top}px`;
    return number;
  });
}

/**
 * @param {CloseUp} closeUp
 * @param {Cell} cell
 */
function readout(closeUp, cell) {
  const { layer, spans, offset } = cell;
  const covered = spans.reduce((count, [start, stop]) => count * (stop - start), 1);
  const rank = layer.maps.length > 1 ? "furthest off" : "most extreme";
  /** @type {Facts} */
  const numbers = layer.maps.map(({ title, type }, map) => {
    const value = layer.values[map][offset];
    const isDerived = title === "difference" && Number.isFinite(value);
    const text = isDerived ? roundedText(Number(value), 6) : exactText(value, type);
    const label = layer.maps.length > 1 ? title : "value";
    return [closeUp.picture?.magnitudes ? `|${label}|` : label, text];
  });
  return [
    div("", `[${indexOf(closeUp, cell).join(", ")}]`),
    facts(numbers),
    covered > 1 && div("ox-faint", `${rank} in a cell of ${counted(covered)}`),
  ];
}

/**
 * @param {string} background
 * @param {string} text
 */
function swatch(background, text, className = "") {
  const sample = h("i", { className });
  sample.style.background = background;
  return h("span", {}, sample, text);
}
