// The step buttons, the timeline and the banner.

import { button, div, fill, h, iconButton } from "./dom.js";

/** @import { Send } from "./screen.js" */

/**
 * @typedef {object} Position
 * @property {number} index
 * @property {number} length
 * @property {boolean} done
 * @property {number} depth How many calls and loops enclose the node.
 * @property {string} status
 * @property {string} device
 * @property {[kind: string, index: number][]} marks
 */

/**
 * @typedef {object} Controls
 * @property {string} title
 * @property {Position | null} position Null for a model that is not running.
 * @property {{tone: string, title: string, detail: string, goal: [string, number] | null} | null} banner
 * @property {boolean} moving
 * @property {boolean} busy The kernel has more to do, and waits for a "proceed".
 * @property {number} slices How many of those it has answered.
 * @property {string} message
 */

/** @type {[move: string, label: string, caption: string, icon: string][]} */
const MOVES = [
  ["restart", "Restart", "", "M3.5 3v10M13 3L6 8l7 5z"],
  ["back", "Step back", "Back", "M13 8H3M7 4L3 8l4 4"],
  ["step", "Step", "Step", "M3 8h10M9 4l4 4-4 4"],
  ["next", "Step over", "Over", "M2 9a6 6 0 0 1 11.5-1M14 4v4.5h-4.5M8 12.5v.1"],
  ["finish", "Step out", "Out", "M8 10V2M4.5 5.5L8 2l3.5 3.5M8 13.5v.1"],
  ["resume", "Run", "Run", "M4.5 2.5L13 8l-8.5 5.5z"],
  ["pause", "Pause", "", "M5.5 3v10M10.5 3v10"],
];

/**
 * @param {string} move
 * @param {Controls} controls
 * @param {Position} position
 */
function isPossible(move, { moving, busy }, { index, done, depth }) {
  if (move === "pause") return busy;
  if (move === "restart" || move === "back") return index > 0 && !moving;
  return !done && !moving && (move !== "finish" || depth > 0);
}

/** @param {Send} send */
export function createControls(send) {
  const buttons = MOVES.map(([move, label, caption, icon]) =>
    iconButton(icon, label, () => send("move", move), caption),
  );
  const moves = div("ox-moves", ...buttons);
  const counter = div("ox-counter");
  const status = h("div", { className: "ox-status", role: "status" });
  const title = div("ox-model");
  const slider = h("input", { type: "range", min: "0", ariaLabel: "Position in the run" });
  slider.onchange = () => send("seek", slider.valueAsNumber);
  const marks = div("ox-marks");
  const timeline = div("ox-timeline", slider, marks);
  const banner = div("ox-banner");
  const message = h("div", { className: "ox-message", role: "alert" });

  /**
   * @param {Controls} controls
   * @param {Position} position
   */
  function showPosition(controls, position) {
    MOVES.forEach(([move], i) => {
      buttons[i].disabled = !isPossible(move, controls, position);
    });
    counter.textContent = `${position.index} / ${position.length}`;
    status.textContent = status.title = controls.moving ? "Running…" : position.status;
    /** @param {number} index */
    const share = (index) => `${(100 * index) / Math.max(position.length, 1)}%`;
    slider.max = String(position.length);
    slider.value = String(position.index);
    timeline.style.setProperty("--ox-progress", share(position.index));
    const ticks = position.marks.map(([kind, index]) => {
      const tick = div(`ox-mark ox-${kind}`);
      tick.style.left = share(index);
      return tick;
    });
    fill(marks, ...ticks);
  }

  /** @param {NonNullable<Controls["banner"]>} news */
  function showBanner({ tone, title, detail, goal }) {
    banner.className = `ox-banner ox-${tone}`;
    fill(
      banner,
      div("ox-banner-text", h("strong", {}, title), detail && h("span", { title: detail }, detail)),
      goal && button("Go to it", () => send(...goal)),
    );
  }

  const toolbar = div("ox-toolbar", moves, counter, status, title);
  return {
    element: div("ox-controls", toolbar, timeline, banner, message),
    /** @param {Controls} controls */
    update(controls) {
      const { position } = controls;
      title.textContent = position ? `${controls.title} · ${position.device}` : controls.title;
      for (const part of [moves, counter, status, timeline]) part.hidden = !position;
      if (position) showPosition(controls, position);
      banner.hidden = !controls.banner;
      if (controls.banner) showBanner(controls.banner);
      message.hidden = !controls.message;
      message.textContent = controls.message;
    },
  };
}
