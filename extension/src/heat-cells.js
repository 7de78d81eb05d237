// The cells of heat maps, as the kernel sends them. Every triple is channel, row, column.

/**
 * @typedef {object} Grid
 * @property {keyof typeof ARRAYS} type
 * @property {DataView} cells Little-endian, in row-major order.
 *
 * @typedef {Grid & {title: string, limit: number}} HeatMap The limit gets the strongest colour.
 */

/**
 * @typedef {object} Layer The cells that cover one region of a tensor.
 * @property {number[]} start
 * @property {number[]} stop
 * @property {number[]} steps How many elements a cell spans.
 * @property {number[]} counts
 * @property {boolean} sampled Whether a cell holds its first element, and not the most extreme.
 * @property {Grid | null} offsets Which of its elements each cell holds. Null is the first.
 * @property {number[]} range The least and the greatest number of the sides.
 * @property {HeatMap[]} maps A cell is the same element in all.
 */

/**
 * @typedef {ArrayLike<number | bigint>} Numbers
 * @typedef {Layer & {values: Numbers[], chosen: Numbers | null}} Cells
 */

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

/**
 * @param {Layer} layer
 * @returns {Cells}
 */
export function decode(layer) {
  /** @param {Grid} grid */
  const numbers = ({ type, cells }) => {
    // A copy, since a typed array must be aligned and a message's buffers are not.
    const bytes = new Uint8Array(cells.buffer, cells.byteOffset, cells.byteLength).slice();
    return new ARRAYS[type](bytes.buffer);
  };
  const chosen = layer.offsets && numbers(layer.offsets);
  return { ...layer, values: layer.maps.map(numbers), chosen };
}

/**
 * Which cell along an axis holds an element, or -1.
 * @param {Layer} layer
 * @param {number} axis
 * @param {number} element
 */
export function cellAlong({ start, stop, steps }, axis, element) {
  const inside = element >= start[axis] && element < stop[axis];
  return inside ? Math.floor((element - start[axis]) / steps[axis]) : -1;
}

/**
 * The cell that covers a place, in the first layer that has one, and the element that it holds.
 * @param {Cells[]} layers
 * @param {number[]} place
 */
export function cellAt(layers, place) {
  for (const layer of layers) {
    const cell = place.map((element, axis) => cellAlong(layer, axis, element));
    if (cell.includes(-1)) continue;
    const spans = cell.map((i, axis) => {
      const start = layer.start[axis] + i * layer.steps[axis];
      return [start, Math.min(start + (layer.sampled ? 1 : layer.steps[axis]), layer.stop[axis])];
    });
    const offset = (cell[0] * layer.counts[1] + cell[1]) * layer.counts[2] + cell[2];
    const [chosen, [, rows, columns]] = [Number(layer.chosen?.[offset] ?? 0), layer.steps];
    const within = [0, Math.floor(chosen / columns) % rows, chosen % columns];
    return { layer, spans, offset, element: spans.map(([start], axis) => start + within[axis]) };
  }
  return null;
}

/**
 * Of the three channels of a cell of an image, the one that is furthest from zero. NaN wins.
 * @param {Numbers} values
 * @param {number} offset The cell's, in the first channel.
 */
export function strongestChannel(values, offset) {
  const size = (/** @type {number} */ channel) =>
    Math.abs(Number(values[(channel * values.length) / 3 + offset]));
  return [1, 2].reduce((best, c) => (Number.isNaN(size(c)) || size(c) > size(best) ? c : best), 0);
}
