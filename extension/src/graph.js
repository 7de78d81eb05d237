// The graph pane. The kernel draws the SVG; this places it and reports clicks.

import { Camera } from "./camera.js";
import { button, div, fill, h, iconButton } from "./dom.js";

/** @import { Send } from "./screen.js" */

/**
 * @typedef {object} Graph
 * @property {string} svg
 * @property {{label: string, action: string, target: unknown}[]} crumbs
 * @property {string} spotlight The key of the box to bring into view.
 * @property {number} spotlights Counts such requests, so that a repeated one is seen.
 */

/** @param {Send} send */
export function createGraph(send) {
  const sheet = div("ox-sheet");
  const viewport = h("div", { className: "ox-viewport", tabIndex: 0, ariaLabel: "Graph" }, sheet);
  const camera = new Camera(viewport, sheet);
  const crumbs = h("nav", { className: "ox-crumbs", ariaLabel: "Enclosing graphs" });
  const zoom = div(
    "ox-zoom",
    iconButton("M8 3v10M3 8h10", "Zoom in", () => camera.zoomBy(1.25)),
    iconButton("M3 8h10", "Zoom out", () => camera.zoomBy(0.8)),
    iconButton("M2 6V2h4M10 2h4v4M14 10v4h-4M6 14H2v-4", "Fit the graph", () => camera.fit()),
  );

  viewport.onclick = ({ target }) => {
    const element = target instanceof Element ? target.closest("[data-action]") : null;
    if (element instanceof SVGElement) {
      send(element.dataset.action ?? "", JSON.parse(element.dataset.target ?? "null"));
    }
  };

  /** @type {Graph | null} */
  let latest = null;
  /** @type {Graph | null} */
  let placed = null;

  /** @param {string} key */
  const find = (key) => sheet.querySelector(`[data-key="${key}"]`);
  /** @param {Graph} graph */
  const identity = (graph) =>
    JSON.stringify(graph.crumbs.findLast(({ action }) => action === "body")?.target);

  /** @param {Graph} graph */
  function place(graph) {
    const before = find(graph.spotlight)?.getBoundingClientRect();
    const { offsetWidth, offsetHeight } = sheet;
    const picture = new DOMParser().parseFromString(graph.svg, "image/svg+xml");
    sheet.replaceChildren(picture.documentElement);
    const isNew = !placed || identity(placed) !== identity(graph);
    const spot = isNew || placed?.spotlights !== graph.spotlights ? find(graph.spotlight) : null;
    if (isNew) camera.fitReadably();
    if (spot && before && !isNew) {
      // A group opens in place: its heading stays under the pointer where there is room.
      const after = spot.getBoundingClientRect();
      camera.panBy(before.x - after.x, before.y - after.y);
    }
    if (spot) camera.include(camera.areaOf(spot));
    if (offsetWidth !== sheet.offsetWidth || offsetHeight !== sheet.offsetHeight) camera.settle();
    placed = graph;
  }

  // A view has no size until it is attached, and none while its cell is scrolled out of sight.
  const placeLatest = () => {
    if (latest && latest !== placed && viewport.clientWidth > 0) place(latest);
  };
  const observer = new ResizeObserver(placeLatest);
  observer.observe(viewport);

  return {
    element: div("ox-graph-pane", viewport, crumbs, zoom),
    /** @param {Graph} graph */
    update(graph) {
      latest = graph;
      placeLatest();
      crumbs.hidden = graph.crumbs.length < 2;
      const links = graph.crumbs.map((c) => button(c.label, () => send(c.action, c.target), ""));
      fill(crumbs, ...links);
    },
    dispose: () => observer.disconnect(),
  };
}
