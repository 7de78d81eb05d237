// Numbers as every part of the screen bounds and writes them.

/** @type {(value: number, low: number, high: number) => number} The lower bound wins. */
export const clamp = (value, low, high) => Math.max(Math.min(value, high), low);

/** @param {number} number */
export const counted = (number) => number.toLocaleString("en-US");

/**
 * Write a number with the fewest digits that identify it, as the kernel's tables do.
 * @param {number | bigint} value
 * @param {string} type A NumPy dtype's name.
 */
export function exactText(value, type) {
  if (typeof value === "bigint" || !type.startsWith("float")) return `${value}`;
  if (!Number.isFinite(value)) return `${value}`.replace("Infinity", "inf");
  let shortest = value;
  for (let digits = 9; type === "float32" && digits > 0; digits--) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === value) shortest = rounded;
  }
  return numberText(shortest, 1e7);
}

/**
 * @param {number} value A finite one.
 * @param {number} digits
 */
export function roundedText(value, digits) {
  const rounded = Number(value.toPrecision(digits));
  return Number.isFinite(rounded) ? numberText(rounded, 1e5) : value.toPrecision(digits);
}

/**
 * @param {number} value
 * @param {number} large From here on, numbers get an exponent.
 */
function numberText(value, large) {
  if (value === 0) return Object.is(value, -0) ? "-0" : "0";
  const isPlain = Math.abs(value) >= 1e-4 && Math.abs(value) < large;
  return isPlain ? `${value}` : value.toExponential().replace("+", "");
}
