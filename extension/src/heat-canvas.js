// Paint one heat map: a plane, an image in colour, or a grid of tiles with one channel each.

import { isLight, packed, specialKind } from "./colours.js";
import { cellAlong, strongestChannel } from "./heat-cells.js";
import { clamp } from "./numbers.js";

/** @import { Palette } from "./colours.js" */
/** @import { Cells } from "./heat-cells.js" */
/** @import { Lens } from "./heat-lens.js" */

const GAP = 2;
const PIXELS_PER_ELEMENT = 20;
const [TALLEST, TALLEST_BESIDE_OTHERS, NARROWEST] = [150, 104, 104];
const USUAL_ROOM = 350; // The inspector's width, beyond which the maps grow with it.
const [MOST_MARKED, MARK_REACH] = [48, 3];

/** Where the tiles lie. Every pair is down, then across. */
export class Tiling {
  /**
   * @param {Cells} whole
   * @param {number} across
   * @param {number} room The width that one map may take.
   * @param {boolean} inColour Whether the channels make one tile.
   */
  constructor({ start, stop, counts, maps }, across, room, inColour) {
    const [, rows, columns] = stop;
    this.first = start[0];
    this.count = inColour ? 1 : counts[0];
    this.inColour = inColour;
    this.across = across;
    // An image keeps its proportions where there is room, and no cell is smaller than a pixel.
    if (across > 1) {
      const width = (room + GAP) / across - GAP;
      this.tile = [clamp((width * rows) / columns, Math.max(counts[1], 12), width), width];
    } else {
      const growth = Math.max((room * maps.length) / USUAL_ROOM, 1);
      const beside = clamp(room, counts[1], TALLEST_BESIDE_OTHERS * growth);
      const tallest = maps.length > 1 ? beside : TALLEST * growth;
      const element = PIXELS_PER_ELEMENT * growth;
      const height = clamp(rows * element, 28, tallest);
      const least = Math.max(counts[2], Math.min(columns * element, NARROWEST));
      this.tile = [height, Math.min(Math.max((height * columns) / rows, least), room)];
    }
    this.tile = this.tile.map((pixels) => Math.max(Math.floor(pixels), 1));
    const tiles = [Math.ceil(this.count / across), across];
    this.size = tiles.map((n, axis) => n * (this.tile[axis] + GAP) - GAP);
  }

  /** @param {number} channel */
  cornerOf(channel) {
    const position = this.inColour ? 0 : channel - this.first;
    const cell = [Math.floor(position / this.across), position % this.across];
    return cell.map((i, axis) => i * (this.tile[axis] + GAP));
  }

  /**
   * The channel at a point of the canvas, and the pixel within its tile.
   * @param {number[]} point
   */
  locate(point) {
    const inside = point.map((at, axis) => clamp(Math.floor(at), 0, this.size[axis] - 1));
    const cell = inside.map((at, axis) => Math.floor(at / (this.tile[axis] + GAP)));
    const pixel = inside.map((at, a) => Math.min(at % (this.tile[a] + GAP), this.tile[a] - 1));
    return { channel: this.first + cell[0] * this.across + cell[1], pixel };
  }
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Cells[]} layers The finest first. The last covers everything, and sets the colours.
 * @param {number} map
 * @param {Tiling} tiling
 * @param {Lens} lens
 * @param {Palette} palette
 * @returns {{kinds: Set<string>, marks: number[][]}} What is not finite, and where it is marked.
 */
export function paint(canvas, layers, map, tiling, lens, palette) {
  const [height, width] = tiling.size;
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const { maps, range } = layers[layers.length - 1];
  const { limit, title } = maps[map];
  const elements = [lens.elements(0), lens.elements(1)];
  /** @type {Set<string>} */
  const kinds = new Set();
  /** @type {{point: number[], kind: string}[]} */
  const specks = [];
  for (const layer of layers.toReversed()) {
    const [rows, columns] = elements.map((line, a) => line.map((i) => cellAlong(layer, a + 1, i)));
    const isFine = lens.spans.some((span, a) => (layer.steps[a + 1] / span) * lens.pixels[a] < 5);
    const [values, plane] = [layer.values[map], layer.counts[1] * layer.counts[2]];
    specks.length = 0;
    for (let tile = 0; tile < tiling.count; tile++) {
      const [top, left] = tiling.cornerOf(tiling.first + tile);
      for (const [y, row] of rows.entries()) {
        const first = (tile * layer.counts[1] + row) * layer.counts[2];
        for (let x = 0; row >= 0 && x < columns.length; x++) {
          if (columns[x] < 0) continue;
          const cell = first + columns[x];
          const channel = tiling.inColour ? strongestChannel(values, cell) : 0;
          const value = Number(values[channel * plane + cell]);
          const isRgb = tiling.inColour && title !== "difference" && Number.isFinite(value);
          pixels[(top + y) * width + left + x] = isRgb
            ? packed([0, 1, 2].map((c) => level(Number(values[c * plane + cell]), range)))
            : palette.pixelOf(value, limit);
          if (Number.isFinite(value) || row === rows[y - 1] || columns[x] === columns[x - 1])
            continue;
          kinds.add(specialKind(value));
          if (isFine) specks.push({ point: [top + y, left + x], kind: specialKind(value) });
        }
      }
    }
  }
  Object.assign(canvas, { width, height });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.putImageData(image, 0, 0);
  const marked = specks.length > MOST_MARKED ? [] : specks;
  for (const { point, kind } of marked) mark(context, point, palette.special[kind]);
  return { kinds, marks: marked.map(({ point }) => point) };
}

/** @type {(value: number, range: number[]) => number} Halves cannot overflow. */
const level = (value, [low, high]) => (255 * (value / 2 - low / 2)) / (high / 2 - low / 2 || 1);

/**
 * The mark that a point is on, or else the point itself.
 * @param {number[]} point
 * @param {number[][]} marks
 */
export function snapped(point, marks) {
  /** @param {number[]} mark */
  const distance = (mark) => Math.max(...mark.map((at, axis) => Math.abs(at - point[axis])));
  const [nearest] = marks.toSorted((a, b) => distance(a) - distance(b));
  return nearest && distance(nearest) <= MARK_REACH + 1 ? nearest : point;
}

/**
 * A lone NaN or infinity would be a speck, so it gets an outlined square.
 * @param {CanvasRenderingContext2D} context
 * @param {number[]} point
 * @param {number[]} inside Its colour.
 */
function mark(context, [y, x], inside) {
  const outline = isLight(inside) ? "#000" : "#fff";
  for (const [i, colour] of [outline, `rgb(${inside})`].entries()) {
    const reach = MARK_REACH + 1 - i;
    context.fillStyle = colour;
    context.fillRect(x - reach, y - reach, 2 * reach + 1, 2 * reach + 1);
  }
}
