// The height of the tabs: a grip to drag, and a button that collapses them to their bar.

import { h, iconButton } from "./dom.js";
import { clamp } from "./numbers.js";
import { onRelease } from "./pointer.js";

const LEAST = 110;
const LEFT_FOR_GRAPH = 80;
const KEY_STEP = 40;

/** @param {HTMLElement} panel */
export function createSizer(panel) {
  const grip = h("div", {
    className: "ox-tab-grip",
    role: "separator",
    tabIndex: 0,
    ariaLabel: "Height of the tabs",
    ariaOrientation: "horizontal",
  });
  const toggle = iconButton("M4 6l4 4 4-4", "Collapse the tabs", () => collapse(!isCollapsed()));
  const isCollapsed = () => panel.classList.contains("ox-collapsed");

  /** @param {boolean} collapsed */
  function collapse(collapsed) {
    panel.classList.toggle("ox-collapsed", collapsed);
    toggle.title = toggle.ariaLabel = `${collapsed ? "Expand" : "Collapse"} the tabs`;
  }

  /** @param {number} wanted */
  function resize(wanted) {
    const most = (panel.parentElement?.clientHeight ?? 0) - LEFT_FOR_GRAPH;
    const height = Math.round(clamp(wanted, LEAST, most));
    collapse(wanted < LEAST / 2);
    if (isCollapsed()) return;
    panel.style.setProperty("--ox-tabs-height", `${height}px`);
    grip.ariaValueMax = String(most);
    grip.ariaValueNow = String(height);
  }

  grip.onpointerdown = (press) => {
    press.preventDefault();
    const bottom = press.clientY + panel.offsetHeight;
    const signal = onRelease();
    window.addEventListener("pointermove", (move) => resize(bottom - move.clientY), { signal });
  };
  grip.onkeydown = (event) => {
    const change = { ArrowUp: KEY_STEP, ArrowDown: -KEY_STEP }[event.key];
    if (!change) return;
    event.preventDefault();
    event.stopPropagation();
    resize(panel.offsetHeight + change);
  };
  return { grip, toggle, collapse };
}
