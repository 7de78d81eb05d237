// The keyboard in the graph: arrows go from box to box, and Enter does what a click would.

/** @import { Camera } from "./camera.js" */
/** @import { Picture } from "./picture.js" */

/** @type {Record<string, [x: number, y: number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PAN = 60;

/**
 * @param {Camera} camera
 * @param {Picture} picture
 * @param {(element: Element | null) => void} activate
 */
export function createKeys(camera, picture, activate) {
  let key = "";

  /** Mark the box that Enter acts on. A repaint may have replaced it. */
  function mark(next = key) {
    picture.find(key)?.classList.remove("ox-focused");
    key = next;
    picture.find(key)?.classList.add("ox-focused");
  }

  /** @param {[number, number]} way */
  function move([dx, dy]) {
    const places = picture.places().map((place) => ({ ...place, height: 26 })); // Its heading.
    const from = places.find(({ element }) => element.dataset.key === key);
    /** @param {typeof places[0]} to */
    const distance = (to) => {
      if (!from) return to.y;
      const [x, y] = [to.x + to.width / 2 - from.x - from.width / 2, to.y - from.y];
      const along = x * dx + y * dy;
      const across = Math.abs(x * dy + y * dx);
      return along > 12 ? along + across * (dx ? 4 : 0.4) : Number.POSITIVE_INFINITY;
    };
    const [nearest] = places
      .filter((to) => Number.isFinite(distance(to)))
      .sort((a, b) => distance(a) - distance(b));
    if (!nearest) return;
    mark(nearest.element.dataset.key);
    camera.include(nearest);
    camera.viewport.ariaDescription = nearest.element.querySelector("title")?.textContent ?? "";
  }

  /** @type {Record<string, () => void>} */
  const actions = {
    "+": () => camera.zoomBy(1.25),
    "=": () => camera.zoomBy(1.25),
    "-": () => camera.zoomBy(0.8),
    0: () => camera.fit(),
    Enter: () => {
      const box = picture.find(key);
      activate(box?.querySelector(".ox-heading") ?? box);
    },
  };

  camera.viewport.onkeydown = (event) => {
    const way = ARROWS[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (way && event.shiftKey) camera.panBy(-way[0] * PAN, -way[1] * PAN);
    else if (way) move(way);
    else if (event.key in actions) actions[event.key]();
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  return { mark };
}
