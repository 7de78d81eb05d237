// The heat maps' colours: blue to the page's shade to red, which reads with any colour vision.

import { clamp } from "./numbers.js";

/** @typedef {[red: number, green: number, blue: number]} Colour */

const SHADES = 255;
const PIXEL = Uint8ClampedArray.of(0, 0, 0, 255);
const WORD = new Uint32Array(PIXEL.buffer);

/** @param {number[]} colour */
export function packed(colour) {
  PIXEL.set(colour);
  return WORD[0];
}

export class Palette {
  /**
   * @param {Colour[]} stops
   * @param {Record<string, Colour>} special For what is not finite. They differ from the scale and
   * from each other in lightness or saturation, not only in hue.
   */
  constructor(stops, special) {
    this.special = special;
    this.gradient = `linear-gradient(to right, ${stops.map((c) => `rgb(${c})`).join()})`;
    this.scale = Uint32Array.from({ length: SHADES }, (_, shade) => {
      const place = (shade / (SHADES - 1)) * (stops.length - 1);
      const below = Math.min(Math.floor(place), stops.length - 2);
      return packed(stops[below].map((c, i) => c + (stops[below + 1][i] - c) * (place - below)));
    });
    this.specialPixels = new Map(Object.entries(special).map(([kind, c]) => [kind, packed(c)]));
  }

  /**
   * @param {number} value
   * @param {number} limit The magnitude that gets the strongest colour.
   * @returns {number} The four bytes of a pixel of an `ImageData`.
   */
  pixelOf(value, limit) {
    if (!Number.isFinite(value)) return this.specialPixels.get(specialKind(value)) ?? 0;
    const share = limit > 0 ? clamp(value / limit, -1, 1) : Math.sign(value);
    return this.scale[Math.round(((share + 1) / 2) * (SHADES - 1))];
  }
}

const LIGHT = new Palette(
  [
    [28, 82, 158],
    [118, 174, 214],
    [248, 248, 246],
    [240, 152, 112],
    [172, 26, 44],
  ],
  { NaN: [255, 230, 0], inf: [10, 10, 10], "-inf": [110, 110, 110] },
);
const DARK = new Palette(
  [
    [112, 184, 255],
    [38, 98, 170],
    [26, 26, 28],
    [168, 60, 44],
    [255, 128, 100],
  ],
  { NaN: [255, 230, 0], inf: [255, 255, 255], "-inf": [150, 150, 150] },
);

/** @param {number[]} colour */
export const isLight = ([red, green, blue]) => red + green + blue > 1.5 * 255;

/**
 * Light text means a dark theme, whichever front end has set it.
 * @param {Element} element
 */
export function paletteFor(element) {
  const ink = getComputedStyle(element).color.match(/[\d.]+/g) ?? [];
  return isLight(ink.map(Number)) ? DARK : LIGHT;
}

/** @param {number} value One that is not finite. */
export function specialKind(value) {
  return Number.isNaN(value) ? "NaN" : value > 0 ? "inf" : "-inf";
}
