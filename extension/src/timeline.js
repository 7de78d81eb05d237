// The timeline: bars and marks behind a slider that seeks while it is dragged.

import { div, fill, h, shape } from "./dom.js";
import { clamp, counted } from "./numbers.js";
import { onRelease } from "./pointer.js";

/** @import { Position } from "./controls.js" */
/** @import { Send } from "./screen.js" */

/**
 * @typedef {object} Timeline
 * @property {"time" | "error"} metric
 * @property {boolean} comparing Whether there are errors to show.
 * @property {number} length
 * @property {number} stride How many steps a bar stands for. It shows the worst of them.
 * @property {[height: number, off: boolean, figure: string, node: string][]} bars
 * @property {string} hint Why there are no bars, or "".
 * @property {[kind: string, position: number, words: string][]} marks
 */

const MARK_WIDTH = 10;
export const UNKNOWN_LENGTH = "The length is unknown until every loop, branch and call has run";

/** @param {Timeline} timeline */
function drawBars({ bars, stride, length }) {
  const gap = bars.length < 150 ? 0.12 : 0;
  const paths = [false, true].map((isOff) => {
    const outlines = bars.map(([height, off], i) =>
      height > 0 && off === isOff ? `M${i + gap / 2} 100v${-height}h${1 - gap}V100z` : "",
    );
    return shape("path", { class: isOff ? "ox-bars-off" : "ox-bars", d: outlines.join("") });
  });
  const viewBox = `0 0 ${Math.max(length, 1) / stride} 100`;
  return shape("svg", { viewBox, preserveAspectRatio: "none", "aria-hidden": "true" }, ...paths);
}

/**
 * One seek is on its way at a time, so that a slow repaint cannot pile them up behind the pointer.
 * @param {Send} send
 */
function createSeeker(send) {
  /** @type {number | null} */
  let wanted = null;
  let [waiting, answered] = [false, 0];
  const ask = () => {
    if (waiting || wanted === null) return;
    send("seek", wanted);
    [waiting, wanted] = [true, null];
  };
  return {
    isIdle: () => !waiting,
    /** @param {number} position */
    seek(position) {
      wanted = position;
      ask();
    },
    /** @param {number} answers How many seeks the kernel has carried out. */
    hear(answers) {
      if (answers !== answered) [waiting, answered] = [false, answers];
      ask();
    },
  };
}

/** @param {Send} send */
export function createTimeline(send) {
  /** @type {Timeline | null} */
  let shown = null;
  /** @type {Position | null} */
  let position = null;
  let dragging = false;
  const seeker = createSeeker(send);
  const slider = h("input", { type: "range", min: "0", ariaLabel: "Position in the run" });
  const [plot, marks, tip] = [div("ox-plot-of-run"), div("ox-marks"), div("ox-timeline-tip")];
  const track = div("ox-track", plot, div("ox-playhead"), slider, marks, tip);
  const metric = h(
    "select",
    { ariaLabel: "What the timeline shows", title: "What the bars show" },
    ...["time", "error"].map((name) => h("option", { value: name }, name)),
  );
  metric.onchange = () => send("timeline", metric.value);
  const more = h("div", { className: "ox-track-more", title: UNKNOWN_LENGTH, hidden: true }, "?");
  const element = div("ox-timeline", track, more, metric);

  const placePlayhead = () => {
    const share = slider.valueAsNumber / Math.max(Number(slider.max), 1);
    track.style.setProperty("--ox-progress", `${100 * share}%`);
  };
  const follow = () => {
    if (!position || dragging) return;
    slider.max = String(position.length);
    if (seeker.isIdle()) slider.value = String(position.index);
    const length = `${position.growing ? "at least " : ""}${position.length}`;
    slider.ariaValueText = `${position.index} of ${length}: ${position.status}`;
    more.hidden = !position.growing;
    placePlayhead();
  };
  const seek = () => {
    seeker.seek(slider.valueAsNumber);
    placePlayhead();
  };
  /** @param {KeyboardEvent} event */
  const onArrow = (event) => {
    const steps = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!steps || !position || event.target === metric || event.altKey || event.metaKey) return;
    event.preventDefault();
    slider.stepUp(steps);
    seek();
  };
  slider.oninput = seek;
  slider.onpointerdown = (event) => {
    event.stopPropagation(); // Repaints wait for the end of a click, but must go on in a drag.
    dragging = true;
    onRelease(() => {
      dragging = false;
      follow();
    });
  };

  /** @param {number} share */
  function barText(share) {
    if (!shown) return "";
    const { bars, stride, length } = shown;
    const bar = Math.min(Math.floor((share * length) / stride), bars.length - 1);
    if (bar < 0) return "";
    const [first, last] = [bar * stride, Math.min((bar + 1) * stride, length) - 1].map(counted);
    const [, , figure, node] = bars[bar];
    return [first === last ? first : `${first}–${last}`, node, figure].filter(Boolean).join(" · ");
  }
  track.onpointermove = ({ clientX, target }) => {
    const { left, width } = track.getBoundingClientRect();
    const share = clamp((clientX - left) / width, 0, 1);
    const mark = target instanceof HTMLButtonElement && target.ariaLabel;
    tip.textContent = mark || barText(share);
    tip.style.setProperty("--ox-at", `${100 * share}%`);
  };
  track.onpointerleave = () => fill(tip);

  /**
   * @param {Timeline["marks"][number]} mark
   * @param {Timeline} timeline
   */
  function markButton(mark, { marks, length }) {
    const [kind, at, words] = mark;
    const isBefore = kind === "breakpoint";
    const onclick = () => (isBefore ? seeker.seek(at) : send("visit", at));
    // There can be hundreds. The keyboard reaches their places through breakpoints and the tabs.
    const properties = { className: `ox-mark ox-mark-${kind}`, ariaLabel: words, tabIndex: -1 };
    const button = h("button", { type: "button", onclick, ...properties });
    button.style.left = `${(100 * (at + (isBefore ? 0 : 0.5))) / length}%`;
    const together = marks.filter(([other, place]) => place === at && other !== "breakpoint");
    const shift = isBefore ? 0 : together.indexOf(mark) - (together.length - 1) / 2;
    button.style.marginLeft = `${shift * MARK_WIDTH}px`;
    return button;
  }

  return {
    element,
    onArrow,
    /** @param {Timeline | {bars?: undefined}} timeline It is empty while no run is shown. */
    update(timeline) {
      if (!timeline.bars) return;
      shown = timeline;
      metric.value = timeline.metric;
      metric.hidden = !timeline.comparing;
      fill(plot, timeline.hint || drawBars(timeline));
      fill(marks, ...timeline.marks.map((mark) => markButton(mark, timeline)));
    },
    /**
     * @param {Position | null} latest
     * @param {number} answers
     */
    moveTo(latest, answers) {
      position = latest;
      element.hidden = !position;
      seeker.hear(answers);
      follow();
    },
  };
}
