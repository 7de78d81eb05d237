// The heat maps' colour scale: blue to white to red, which reads with any colour vision.

/** @typedef {[red: number, green: number, blue: number]} Colour */

/** @type {Colour[]} */
const STOPS = [
  [28, 82, 158],
  [118, 174, 214],
  [248, 248, 246],
  [240, 152, 112],
  [172, 26, 44],
];

/** @type {Record<string, Colour>} */
export const SPECIAL = { NaN: [0, 190, 110], inf: [10, 10, 10] };

export const GRADIENT = `linear-gradient(to right, ${STOPS.map((c) => `rgb(${c})`).join()})`;

/**
 * @param {number} value
 * @param {number} limit
 * @returns {number[]}
 */
export function colourOf(value, limit) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? SPECIAL.NaN : SPECIAL.inf;
  const share = limit > 0 ? Math.min(Math.max(value / limit, -1), 1) : 0;
  const place = ((share + 1) / 2) * (STOPS.length - 1);
  const below = Math.min(Math.floor(place), STOPS.length - 2);
  return STOPS[below].map(
    (channel, i) => channel + (STOPS[below + 1][i] - channel) * (place - below),
  );
}
