// The cells of heat maps, as the kernel sends them. Every triple is channel, row, column.

/**
 * @typedef {object} HeatMap
 * @property {string} title
 * @property {keyof typeof ARRAYS} type
 * @property {DataView} cells Little-endian, in row-major order.
 * @property {number} limit The magnitude that gets the strongest colour.
 */

/**
 * @typedef {object} Layer The cells that cover one region of a tensor.
 * @property {number[]} start
 * @property {number[]} stop
 * @property {number[]} steps How many elements a cell spans.
 * @property {number[]} counts
 * @property {boolean} sampled Whether a cell holds its first element, and not the most extreme.
 * @property {HeatMap[]} maps
 */

/** @typedef {Layer & {values: ArrayLike<number | bigint>[]}} Cells */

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
  const values = layer.maps.map(({ type, cells }) => {
    // A copy, since a typed array must be aligned and a message's buffers are not.
    const bytes = new Uint8Array(cells.buffer, cells.byteOffset, cells.byteLength).slice();
    return new ARRAYS[type](bytes.buffer);
  });
  return { ...layer, values };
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
 * The cell that holds an element, in the first layer that has one.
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
    return { layer, spans, offset };
  }
  return null;
}
