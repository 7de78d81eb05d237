// Apply a patch, as onnxscope/jupyter/patches.py writes it.

/**
 * @typedef {[item: any] | [start: number, stop: number]} Piece
 * @typedef {{value?: any, fields?: Record<string, Patch>, items?: Piece[], lines?: Piece[]}} Patch
 */

/** @type {(old: any[], pieces: Piece[]) => any[]} */
const spelt = (old, pieces) =>
  pieces.flatMap((piece) => (piece.length === 2 ? old.slice(...piece) : piece));

/**
 * @param {any} base It is left as it is.
 * @param {Patch} patch
 * @returns {any}
 */
export function patched(base, { value = base, fields, items, lines }) {
  if (items) return spelt(base, items);
  if (lines) return spelt(base.split("\n"), lines).join("\n");
  if (!fields) return value;
  const changed = Object.entries(fields).map(([key, patch]) => [key, patched(base[key], patch)]);
  return { ...base, ...Object.fromEntries(changed) };
}
