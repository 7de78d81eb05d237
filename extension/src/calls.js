// The strip of a sequence's calls. Only those in sight are in the page.

import { div, fill, h } from "./dom.js";
import { clamp } from "./numbers.js";

/** @import { Send } from "./screen.js" */

/**
 * @typedef {[id: number, text: string]} Token
 * @typedef {[tokens: Token[], margin: string, error: string, marks: string[]]} Call
 *   Its tokens are the top one and, if another was fed on, that.
 * @typedef {{calls: Call[], open: number}} Strip
 */

const [WIDTH, SPARE] = [76, 8]; // Pixels of a call, and calls drawn beyond each edge.

/** @type {Record<string, string>} */
const MARKS = {
  failure: "It fails",
  culprit: "It has a culprit",
  differs: "Its outputs differ",
  token: "The first other top token",
  tie: "The first other top token, a near tie",
  uncompared: "Not compared",
};

/** @param {Token | undefined} token */
const short = (token) => (token ? token[1] || `#${token[0]}` : "");
/** @param {Token | undefined} token */
const whole = (token) => (token ? `${token[1]} #${token[0]}`.trim() : "");

/** @type {[name: string, hint: string, text: (call: Call, spell: typeof short) => string][]} */
const LINES = [
  ["token", "The token with the highest logit", ([tokens], spell) => spell(tokens[0])],
  ["fed on", "The token that came next, if it is another", ([tokens], spell) => spell(tokens[1])],
  ["margin", "The lead of the highest logit over the next", ([, margin]) => margin],
  ["error", "The relative L2 error of the worst output", ([, , error]) => error],
];

/** @param {Send} send */
export function createCalls(send) {
  /** @type {Strip} */
  let shown = { calls: [], open: -1 };
  let [lines, active, drawn] = [LINES, 0, ""];
  const prefix = `ox-call-${Math.random().toString(36).slice(2)}`;
  const [names, row] = [div("ox-calls-names"), div("ox-calls-row")];
  const list = div("ox-calls-list", row);
  Object.assign(list, { role: "listbox", ariaLabel: "Calls", ariaOrientation: "horizontal" });
  list.tabIndex = 0;
  const element = h("div", { className: "ox-calls", hidden: true }, names, list);

  /** @param {number} number */
  function option(number) {
    const call = shown.calls[number];
    const marks = call[3];
    const facts = lines.map(
      ([name, , text]) => text(call, whole) && `${name} ${text(call, whole)}`,
    );
    const words = [`Call ${number}`, ...facts.filter(Boolean), ...marks.map((kind) => MARKS[kind])];
    const signs = marks.map((kind) => h("span", { className: `ox-mark ox-mark-${kind}` }));
    const cell = div(
      ["ox-call", ...marks.map((kind) => `ox-call-${kind}`)].join(" "),
      div("ox-call-number", String(number), ...signs),
      ...lines.map(([name, , text]) =>
        div(`ox-call-line-${name.split(" ")[0]}`, text(call, short)),
      ),
    );
    cell.classList.toggle("ox-call-active", number === active);
    return Object.assign(cell, {
      id: `${prefix}-${number}`,
      role: "option",
      title: words.join("\n"),
      ariaLabel: words.join(", "),
      ariaSelected: String(number === shown.open),
      ariaPosInSet: String(number + 1),
      ariaSetSize: String(shown.calls.length),
      onclick: () => send("call", number),
    });
  }

  function draw() {
    const [left, { length }] = [Math.floor(list.scrollLeft / WIDTH), shown.calls];
    const first = Math.max(left - SPARE, 0);
    const end = Math.min(left + Math.ceil(list.clientWidth / WIDTH) + SPARE, length);
    const state = `${[first, end, active, shown.open]}`;
    if (state === drawn) return;
    drawn = state;
    row.style.paddingLeft = `${first * WIDTH}px`;
    fill(row, ...Array.from({ length: end - first }, (_, i) => option(first + i)));
    list.setAttribute("aria-activedescendant", `${prefix}-${active}`);
  }

  /** @param {number} number It comes to the middle, unless it is in sight. */
  function activate(number) {
    active = clamp(number, 0, shown.calls.length - 1);
    const [left, room] = [active * WIDTH, list.clientWidth - WIDTH];
    if (left < list.scrollLeft || left > list.scrollLeft + room) list.scrollLeft = left - room / 2;
    draw();
  }

  list.onscroll = draw;
  list.onkeydown = (event) => {
    const page = Math.max(Math.floor(list.clientWidth / WIDTH), 1);
    const far = shown.calls.length;
    const moves = { ArrowLeft: -1, ArrowRight: 1, PageUp: -page, PageDown: page };
    const step = { ...moves, Home: -far, End: far, Enter: 0, " ": 0 }[event.key];
    const isModified = event.ctrlKey || event.metaKey || event.altKey || event.shiftKey;
    if (step === undefined || isModified) return;
    event.preventDefault();
    activate(active + step);
    if (!step) send("call", active);
  };
  // It has no width until it is in the page.
  new ResizeObserver(() => activate(active)).observe(list);

  return {
    element,
    /** @param {Strip} strip */
    update(strip) {
      shown = strip;
      lines = LINES.filter(([, , text]) => strip.calls.some((call) => text(call, short)));
      const titles = lines.map(([name, title]) => h("div", { title }, name));
      fill(names, div("", "call"), ...titles);
      element.hidden = false;
      row.style.width = `${strip.calls.length * WIDTH}px`;
      row.style.setProperty("--ox-call-width", `${WIDTH}px`);
      activate(strip.open);
    },
  };
}
