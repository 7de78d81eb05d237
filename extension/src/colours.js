// The heat maps' colour scale: blue to white to red, which reads with any colour vision.

import { clamp } from "./numbers.js";

/** @typedef {[red: number, green: number, blue: number]} Colour */

/** @type {Colour[]} */
const STOPS = [
  [28, 82, 158],
  [118, 174, 214],
  [248, 248, 246],
  [240, 152, 112],
  [172, 26, 44],
];
const SHADES = 255;

/**
 * They differ from the scale and from each other in lightness or saturation, not only in hue.
 * @type {Record<string, Colour>}
 */
export const SPECIAL = { NaN: [255, 230, 0], inf: [10, 10, 10], "-inf": [110, 110, 110] };

export const GRADIENT = `linear-gradient(to right, ${STOPS.map((c) => `rgb(${c})`).join()})`;

/** @param {number[]} colour */
const packed = (colour) => new Uint32Array(new Uint8ClampedArray([...colour, 255]).buffer)[0];

const SCALE = Uint32Array.from({ length: SHADES }, (_, shade) => {
  const place = (shade / (SHADES - 1)) * (STOPS.length - 1);
  const below = Math.min(Math.floor(place), STOPS.length - 2);
  return packed(STOPS[below].map((c, i) => c + (STOPS[below + 1][i] - c) * (place - below)));
});
const SPECIAL_PIXELS = new Map(Object.entries(SPECIAL).map(([kind, c]) => [kind, packed(c)]));

/** @param {number} value One that is not finite. */
export function specialKind(value) {
  return Number.isNaN(value) ? "NaN" : value > 0 ? "inf" : "-inf";
}

/**
 * @param {number} value
 * @param {number} limit The magnitude that gets the strongest colour.
 * @returns {number} The four bytes of a pixel of an `ImageData`.
 */
export function pixelOf(value, limit) {
  if (!Number.isFinite(value)) return SPECIAL_PIXELS.get(specialKind(value)) ?? 0;
  const share = limit > 0 ? clamp(value / limit, -1, 1) : Math.sign(value);
  return SCALE[Math.round(((share + 1) / 2) * (SHADES - 1))];
}
