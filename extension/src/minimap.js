// The whole graph in small, with a frame around the part in view. Press or drag to go there.

import { div } from "./dom.js";

/** @import { Area, Camera } from "./camera.js" */
/** @import { Picture, Place } from "./picture.js" */

const SVG = "http://www.w3.org/2000/svg";
const WIDTH = 90;
const HEIGHT = 120;

/**
 * @param {Element} element
 * @param {Area} area
 */
function place(element, { x, y, width, height }) {
  for (const [name, size] of Object.entries({ x, y, width, height })) {
    element.setAttribute(name, String(size));
  }
  return element;
}

/** @param {Place} box */
function markOf(box) {
  const mark = place(document.createElementNS(SVG, "rect"), box);
  // As data, not as classes: a selector for boxes must not find each of them twice.
  mark.setAttribute("data-state", box.element.classList.value);
  return mark;
}

/**
 * @param {Camera} camera
 * @param {Picture} picture
 */
export function createMinimap(camera, picture) {
  const svg = document.createElementNS(SVG, "svg");
  const frame = document.createElementNS(SVG, "rect");
  frame.classList.add("ox-in-view");
  const element = Object.assign(div("ox-minimap", svg), { role: "img", ariaLabel: "Minimap" });
  let [width, height] = [1, 1];
  /** @type {Place[]} */
  let drawn = [];

  function follow() {
    const view = camera.visible();
    const [x, y] = [Math.max(view.x, 0), Math.max(view.y, 0)];
    const right = Math.max(Math.min(view.x + view.width, width), x);
    const bottom = Math.max(Math.min(view.y + view.height, height), y);
    place(frame, { x, y, width: right - x, height: bottom - y });
    element.hidden = right - x > width * 0.97 && bottom - y > height * 0.97;
  }

  /** @param {PointerEvent} event */
  function steer({ clientX, clientY }) {
    const point = new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM()?.inverse());
    camera.centreOn(Math.min(Math.max(point.x, 0), width), Math.min(Math.max(point.y, 0), height));
  }
  element.onpointerdown = (event) => {
    element.setPointerCapture(event.pointerId);
    steer(event);
  };
  element.onpointermove = (event) => element.hasPointerCapture(event.pointerId) && steer(event);
  camera.onmove = follow;

  return {
    element,
    redraw() {
      ({ width, height } = camera.size());
      // A long, thin graph is stretched, since it would shrink to a line.
      const scale = Math.min(WIDTH / width, HEIGHT / height);
      svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
      svg.setAttribute("preserveAspectRatio", "none");
      svg.style.width = `${Math.max(width * scale, WIDTH / 2)}px`;
      svg.style.height = `${Math.max(height * scale, HEIGHT / 3)}px`;
      const places = picture.places();
      if (places.length !== drawn.length) svg.replaceChildren(...places.map(markOf), frame);
      else {
        for (const [n, box] of places.entries()) {
          if (box !== drawn[n]) svg.children[n].replaceWith(markOf(box));
        }
      }
      drawn = places;
      follow();
    },
  };
}
