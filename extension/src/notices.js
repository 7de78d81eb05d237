// The strips under the timeline: the banner, notes on the run and on its edits, and an error.

import { button, CROSS, div, fill, h, iconButton } from "./dom.js";

/** @import { Controls } from "./controls.js" */
/** @import { Send } from "./screen.js" */

/** @param {Send} send */
export function createNotices(send) {
  /** @type {[string, number] | null} */
  let goal = null;
  const goToIt = () => goal && send(...goal);
  const [news, go] = [div("ox-banner-text"), button("Go to it", goToIt)];
  Object.assign(go, { title: "Go to it (G)", ariaKeyShortcuts: "G" });
  const banner = div("ox-banner", news, go);

  const notes = h("div", { className: "ox-notes", role: "note", ariaLabel: "Notes on the run" });

  const summary = div("ox-notice-text");
  const compare = h("input", { type: "checkbox" });
  compare.onchange = () => send("compare_with_previous", compare.checked);
  const offer = h("label", {}, compare, "Compare with the run before the edit");
  const edited = div("ox-edited", summary, offer);

  const reason = h("div", { className: "ox-notice-text", role: "alert" });
  const dismiss = iconButton(CROSS, "Dismiss", () => {
    showError("");
    send("dismiss");
  });
  const message = div("ox-message", reason, dismiss);

  /** @param {string} text */
  function showError(text) {
    message.hidden = !text;
    if (reason.textContent !== text) reason.textContent = text;
  }

  return {
    element: div("ox-notices", banner, notes, edited, message),
    goToIt,
    showError,
    /** @param {Controls} controls */
    update(controls) {
      banner.hidden = !controls.banner;
      goal = controls.banner?.goal ?? null;
      go.hidden = !goal;
      if (controls.banner) {
        const { tone, title, detail } = controls.banner;
        banner.className = `ox-banner ox-${tone}`;
        fill(news, h("strong", { title }, title), detail && h("span", { title: detail }, detail));
      }
      notes.hidden = controls.notes.length === 0;
      const text = controls.notes.join("\n");
      if (notes.textContent !== text) notes.textContent = text;
      edited.hidden = !controls.edit;
      if (controls.edit) {
        summary.textContent = summary.title = controls.edit.summary;
        offer.hidden = controls.edit.comparing === null;
        compare.checked = controls.edit.comparing === true;
      }
      showError(controls.message);
    },
  };
}
