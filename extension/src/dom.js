// Build elements. Strings always become text nodes, so a name from a model is never markup.

/** @import { Facts } from "./screen.js" */
/** @typedef {Node | string | null | undefined | false} Child */

/** The outlines that more than one part uses, for `iconButton`. */
export const CROSS = "M4 4l8 8M12 4l-8 8";
export const EYE = "M1.5 8Q8 0 14.5 8Q8 16 1.5 8zM8 7a1 1 0 100 2 1 1 0 000-2";

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

/**
 * An element of SVG.
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, String(value));
  fill(element, ...children);
  return element;
}

/**
 * Replace an element's children, leaving out the empty ones.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
}

/**
 * @param {string} className
 * @param {Child[]} children
 */
export function div(className, ...children) {
  return h("div", { className }, ...children);
}

/**
 * @param {string} label
 * @param {() => void} onclick
 */
export function button(label, onclick, className = "ox-button") {
  return h("button", { type: "button", className, onclick }, label);
}

/**
 * @param {string} path An outline on a 16 by 16 grid.
 * @param {string} label What assistive technology and the tooltip say.
 * @param {() => void} onclick
 */
export function iconButton(path, label, onclick, caption = "") {
  const icon = shape("svg", { viewBox: "0 0 16 16" }, shape("path", { d: path }));
  const properties = { className: "ox-button ox-icon", title: label, ariaLabel: label, onclick };
  return h("button", { type: "button", ...properties }, icon, caption && h("span", {}, caption));
}

/**
 * A name that loses its start, not its end, when there is too little room.
 * @param {string} text
 */
export function name(text) {
  return h("span", { className: "ox-name", title: text }, h("bdi", {}, text));
}

/** @param {Facts} pairs */
export function facts(pairs) {
  const items = pairs.map(([key, text]) => {
    const alarming = key === "NaN" || key === "inf";
    return div(alarming ? "ox-alarm" : "", div("ox-fact-name", key), div("ox-fact-text", text));
  });
  return pairs.length > 0 && div("ox-facts", ...items);
}

/** @param {string} verdict */
export function verdictChip(verdict) {
  return h("span", { className: `ox-chip ox-${verdict.replace(" ", "-")}` }, verdict);
}
