// Everything above the graph: the calls, the toolbar, the timeline and the notices.

import { createCalls } from "./calls.js";
import { div, h, iconButton } from "./dom.js";
import { createMoves } from "./moves.js";
import { createNotices } from "./notices.js";
import { counted } from "./numbers.js";
import { createHelp } from "./shortcuts.js";
import { createTimeline, UNKNOWN_LENGTH } from "./timeline.js";

/** @import { Send } from "./screen.js" */

/**
 * @typedef {object} Position
 * @property {number} index
 * @property {number} length
 * @property {boolean} growing Whether a body has yet to end, so that the length is only a lower bound.
 * @property {boolean} done
 * @property {number} depth How many calls and loops enclose the node.
 * @property {string} status
 * @property {string} sides The device, and what its run is compared with.
 * @property {number | null} selected The id of the selected node.
 */

/**
 * @typedef {object} Controls
 * @property {string} title
 * @property {Position | null} position Null for a model that is not running.
 * @property {{tone: string, title: string, detail: string, goal: [string, number] | null} | null} banner
 * @property {string[]} notes Where the inputs came from, and how the devices ran the model.
 * @property {{summary: string, comparing: boolean | null} | null} edit
 * @property {string} activity The progress of work that Pause can stop, or "".
 * @property {boolean} moving
 * @property {boolean} busy The kernel has more to do, and waits for a "proceed".
 * @property {number} slices How many of those it has answered.
 * @property {number} answers How many seeks it has carried out.
 * @property {number} heard How many commands it has had. So each one changes this part.
 * @property {string} message
 * @property {boolean} [gone] The browser sets it when the kernel has ended.
 */

const FULL_SCREEN = "M9.5 2.5h4v4M13.5 2.5l-4 4M6.5 13.5h-4v-4M2.5 13.5l4-4";

/**
 * @param {Send} send
 * @param {() => void} focusSearch
 */
export function createControls(send, focusSearch) {
  /** @type {number | null} */
  let selected = null;
  const [moves, timeline, notices] = [createMoves(send), createTimeline(send), createNotices(send)];
  const toggleBreakpoint = () => selected !== null && send("toggle_breakpoint", selected);
  const fullScreen = iconButton(FULL_SCREEN, "Full screen", () => {
    if (document.fullscreenElement) document.exitFullscreen();
    else element.parentElement?.requestFullscreen();
  });
  // A frame that holds the notebook may forbid it.
  Object.assign(fullScreen, { title: "Full screen (F)", hidden: !document.fullscreenEnabled });
  const help = createHelp([
    ...moves.shortcuts,
    { keys: "B", label: "Breakpoint on the selected node", run: toggleBreakpoint },
    { keys: "G", label: "Go to what the banner names", run: notices.goToIt },
    { keys: "/", label: "Search the graph", run: focusSearch },
    { keys: "F", label: "Full screen", run: () => fullScreen.hidden || fullScreen.click() },
  ]);
  const counter = div("ox-counter");
  const status = h("div", { className: "ox-status", role: "status" });
  const [model, sides] = [div("ox-model"), div("ox-sides")];
  const corner = div("ox-toolbar-end", fullScreen, help.element);
  const toolbar = div("ox-toolbar", moves.element, counter, status, model, sides, corner);
  const calls = createCalls(send);
  const element = div("ox-controls", calls.element, toolbar, timeline.element, notices.element);
  // Elsewhere the arrows go from box to box, or scroll.
  toolbar.onkeydown = timeline.element.onkeydown = timeline.onArrow;

  return {
    element,
    calls,
    timeline,
    shortcuts: help.shortcuts,
    showError: notices.showError,
    /** @param {Controls} controls */
    update(controls) {
      const { position, activity, moving } = controls;
      selected = position?.selected ?? null;
      model.textContent = model.title = controls.title;
      model.hidden = !!position; // The graph's breadcrumbs name it, and the counter counts it.
      for (const part of [counter, status, sides]) part.hidden = !position;
      if (position) {
        const { index, length, growing } = position;
        counter.textContent = `${counted(index)} / ${counted(length)}${growing ? "+" : ""}`;
        counter.title = growing ? UNKNOWN_LENGTH : "";
        const words = moving ? [activity] : [position.status, activity];
        status.textContent = status.title = words.filter(Boolean).join(" · ");
        status.ariaBusy = String(activity !== "");
        sides.textContent = sides.title = position.sides;
      }
      element.classList.toggle("ox-working", activity !== "");
      moves.update(controls);
      timeline.moveTo(position, controls.answers);
      notices.update(controls);
    },
  };
}
