// The graph pane. The kernel draws the SVG; this places it and reports clicks.

import { Camera } from "./camera.js";
import { div, h, iconButton } from "./dom.js";
import { createCrumbs } from "./graph-crumbs.js";
import { createKeys } from "./graph-keys.js";
import { createSearch } from "./graph-search.js";
import { createTools } from "./graph-tools.js";
import { createMinimap } from "./minimap.js";
import { Picture } from "./picture.js";

/** @import { Crumb } from "./graph-crumbs.js" */
/** @import { Page } from "./graph-search.js" */
/** @import { Tools } from "./graph-tools.js" */
/** @import { Send } from "./screen.js" */

/**
 * @typedef {object} Graph
 * @property {string} svg
 * @property {Crumb[]} crumbs
 * @property {string} spotlight The key of the box to bring into view.
 * @property {number} spotlights Counts such requests, so that a repeated one is seen.
 * @property {Tools} tools
 * @property {Page | null} index A page of the search index, sent once.
 * @property {number | null} backlog While types, colours or links are missing, the next slice to ask for.
 */

const ICONS = {
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2 6V2h4M10 2h4v4M14 10v4h-4M6 14H2v-4",
};

/** @param {Send} send */
export function createGraph(send) {
  const sheet = div("ox-sheet");
  const viewport = h(
    "div",
    { className: "ox-viewport", tabIndex: 0, role: "application", ariaLabel: "Graph" },
    sheet,
  );
  const camera = new Camera(viewport, sheet);
  const picture = new Picture(sheet);
  const minimap = createMinimap(camera, picture);
  const tools = createTools(send);
  const search = createSearch(send, (node) => {
    camera.makeReadable();
    const box = picture.placeOf(`n${node}`);
    if (box) camera.include(box);
  });
  const crumbs = createCrumbs(send);
  const empty = h("div", { className: "ox-hint", hidden: true }, "This graph is empty.");
  const foot = div(
    "ox-graph-foot",
    tools.legend,
    tools.iterating,
    iconButton(ICONS.plus, "Zoom in", () => camera.zoomBy(1.25)),
    iconButton(ICONS.minus, "Zoom out", () => camera.zoomBy(0.8)),
    iconButton(ICONS.fit, "Fit the graph", () => camera.fit()),
  );

  /** @param {EventTarget | null} target */
  function activate(target) {
    const element = target instanceof Element ? target.closest("[data-action]") : null;
    if (element instanceof SVGElement) {
      keys.mark(element.closest("[data-key]")?.getAttribute("data-key") ?? undefined);
      send(element.dataset.action ?? "", JSON.parse(element.dataset.target ?? "null"));
    }
  }
  const keys = createKeys(camera, picture, activate);
  viewport.onclick = ({ target }) => activate(target);

  /** @type {Graph | null} */
  let latest = null;
  /** @type {Graph | null} */
  let placed = null;

  /** @param {Graph} graph The calls of a sequence can be of two models. */
  const modelOf = (graph) => graph.crumbs[0].label;
  /** @param {Graph} graph */
  const identity = (graph) =>
    `${modelOf(graph)} ${graph.crumbs.findLast(({ action }) => action === "body")?.target}`;

  /** @param {Graph} graph */
  function place(graph) {
    const isNew = !placed || identity(placed) !== identity(graph);
    const moved = isNew || placed?.spotlights !== graph.spotlights;
    const before = picture.placeOf(graph.spotlight);
    const laidOut = picture.show(graph.svg);
    const spot = moved && picture.placeOf(graph.spotlight);
    if (isNew) camera.start(picture.places());
    else if (spot && before && laidOut) {
      // A group opens in place: its heading stays under the pointer where there is room.
      camera.panBy((before.x - spot.x) * camera.scale, (before.y - spot.y) * camera.scale);
    }
    if (laidOut && !isNew) camera.settle();
    // After a step, the node that has just run matters nearly as much as the next.
    const last = placed?.spotlight ?? "";
    const isStep = last.startsWith("n") && graph.spotlight.startsWith("n");
    if (spot) camera.include(spot, isStep ? picture.placeOf(last) : undefined);
    keys.mark(spot ? graph.spotlight : undefined);
    minimap.redraw();
    empty.hidden = sheet.querySelector(".ox-box") !== null;
    placed = graph;
  }

  // A view has no size until it is attached, and none while its cell is scrolled out of sight.
  let hasSize = false;
  const placeLatest = () => {
    if (latest && latest !== placed && hasSize) place(latest);
  };
  const observer = new ResizeObserver(([{ contentRect }]) => {
    hasSize = contentRect.width > 0;
    if (hasSize) camera.resize(contentRect);
    placeLatest();
  });
  observer.observe(viewport);

  return {
    element: div(
      "ox-graph-pane",
      div("ox-graph-bar", crumbs.element, search.element, ...tools.switches),
      div("ox-canvas", viewport, minimap.element, empty),
      foot,
    ),
    /** @param {Graph} graph */
    update(graph) {
      if (graph.backlog !== null && graph.backlog !== latest?.backlog) {
        send("fill_in", graph.backlog);
      }
      crumbs.update(graph.crumbs);
      if (latest && modelOf(latest) !== modelOf(graph)) search.forget();
      latest = graph;
      tools.update(graph.tools);
      search.update(graph.index);
      placeLatest();
    },
    dispose() {
      observer.disconnect();
      crumbs.dispose();
    },
  };
}
