// The switches above the graph, the legend of its colours, and the choice of an iteration.

import { div, fill, h, iconButton } from "./dom.js";
import { clamp } from "./numbers.js";

/** @import { Send } from "./screen.js" */

/**
 * @typedef {object} Tools
 * @property {string} colouring
 * @property {[name: string, lacking: string][]} colourings `lacking` says why one is not on offer.
 * @property {{swatches: [className: string, label: string][], note: string}} legend
 * @property {boolean | null} shapesHidden Null if the graph has no shape arithmetic.
 * @property {"upstream" | "downstream" | null} reach
 * @property {boolean} highlighted
 * @property {[shown: number, last: number] | null} [iteration] In the body of a loop.
 */

const ICONS = {
  upstream: "M8 14V8M8 8L4 3M8 8l4-5M3.6 6.2L4 3l3 .4M12.4 6.2L12 3l-3 .4",
  downstream: "M8 2v6M8 8l-4 5M8 8l4 5M3.6 9.8L4 13l3-.4M12.4 9.8L12 13l-3-.4",
  shapes: "M5 3H2.5v10H5M11 3h2.5v10H11M6 10.5l4-5",
  fold: "M5 2l3 3 3-3M5 14l3-3 3 3M2.5 8h11",
};

/** @param {Send} send */
export function createTools(send) {
  /** @type {Tools | null} */
  let shown = null;
  const colouring = h("select", { ariaLabel: "Colour by", title: "Colour by" });
  colouring.onchange = () => send("colour", colouring.value);
  const reaches = /** @type {const} */ (["upstream", "downstream"]).map((way) => {
    const flip = () => send("reach", shown?.reach === way ? null : way);
    return { way, button: iconButton(ICONS[way], `Highlight ${way}`, flip) };
  });
  const shapes = iconButton(ICONS.shapes, "Hide shape arithmetic", () =>
    send("hide_shapes", !shown?.shapesHidden),
  );
  const fold = iconButton(ICONS.fold, "Fold as at first", () => send("fold"));
  const clear = iconButton("M4 4l8 8M12 4l-8 8", "Clear the highlight", () => send("reach", null));
  const iteration = h("input", { type: "number", min: "0", title: "The iteration to show" });
  iteration.ariaLabel = "Iteration";
  iteration.onchange = () => {
    const wanted = clamp(Math.round(Number(iteration.value)), 0, Number(iteration.max));
    iteration.value = String(wanted);
    send("iteration", wanted);
  };
  const iterating = h(
    "label",
    { className: "ox-iteration", hidden: true },
    h("span", {}, "Iteration"),
    iteration,
  );
  const legend = h("div", { className: "ox-key", role: "group", ariaLabel: "Legend" });

  return {
    switches: [
      h("label", {}, h("span", {}, "Colour"), colouring),
      ...reaches.map(({ button }) => button),
      clear,
      shapes,
      fold,
    ],
    legend,
    iterating,
    /** @param {Tools} tools */
    update(tools) {
      if (JSON.stringify(tools) === JSON.stringify(shown)) return;
      // Replacing the options would close the list under the pointer.
      if (JSON.stringify(tools.colourings) !== JSON.stringify(shown?.colourings)) {
        const options = tools.colourings.map(([value, lacking]) =>
          h("option", { value, disabled: lacking !== "", title: lacking }, value),
        );
        fill(colouring, ...options);
      }
      iterating.hidden = !tools.iteration;
      if (tools.iteration && `${tools.iteration}` !== `${shown?.iteration}`) {
        [iteration.value, iteration.max] = tools.iteration.map(String);
      }
      shown = tools;
      colouring.value = tools.colouring;
      for (const { way, button } of reaches) button.ariaPressed = String(tools.reach === way);
      clear.hidden = !tools.highlighted || tools.reach !== null;
      shapes.disabled = tools.shapesHidden === null;
      shapes.ariaPressed = String(tools.shapesHidden === true);
      const { swatches, note } = tools.legend;
      const items = swatches.map(([className, label]) => div("", h("i", { className }), label));
      fill(legend, ...items, note && div("ox-key-note", note));
    },
  };
}
