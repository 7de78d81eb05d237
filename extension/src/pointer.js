// Replacing an element between press and release would swallow the click, so repaints wait.

/**
 * Call `listener` when the pointer that is down now comes up, anywhere.
 * @param {() => void} listener
 * @returns {AbortSignal} Aborts at that moment, for listeners that should end with the press.
 */
export function onRelease(listener = () => {}) {
  const press = new AbortController();
  const { signal } = press;
  signal.addEventListener("abort", listener);
  for (const end of ["pointerup", "pointercancel", "blur"]) {
    window.addEventListener(end, () => press.abort(), { signal });
  }
  return signal;
}

/**
 * @param {HTMLElement} root
 * @returns {(part: string, repaint: () => void) => void} Repaints now, or after the click.
 */
export function betweenClicks(root) {
  /** @type {Map<string, () => void> | null} */
  let waiting = null;
  const flush = () => {
    const repaints = waiting?.values() ?? [];
    waiting = null;
    for (const repaint of repaints) repaint();
  };
  root.addEventListener("pointerdown", ({ button }) => {
    if (button !== 0) return;
    waiting ??= new Map();
    onRelease(() => setTimeout(flush));
  });
  return (part, repaint) => (waiting ? waiting.set(part, repaint) : repaint());
}

/**
 * By the second click of a double click, something else may have moved under the pointer.
 * @param {MouseEvent} event
 */
export const isFirstClick = (event) => event.detail < 2;
