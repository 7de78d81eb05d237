// A report's entry point: it puts the widget's screen in the place of the static picture.

import { div } from "../src/dom.js";
import { mount } from "../src/wire.js";
import { unpack } from "./contents.js";
import { createReplay } from "./replay.js";

/** @param {HTMLElement} body */
export default async function start(body) {
  const archive = await unpack(body.querySelector("#archive")?.textContent ?? "");
  const host = div("");
  body.replaceChildren(host);
  const screen = mount(host, (action, target) => queueMicrotask(() => handle(action, target)));
  const handle = createReplay(archive, (parts) => screen.show(parts));
}
