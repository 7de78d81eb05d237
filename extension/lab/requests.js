// A tab's requests to the server. One is under way at a time, so that commands keep their order.

import { parse } from "../src/wire.js";

/** @import { Screen } from "../src/wire.js" */

/** @typedef {(address: string, init: RequestInit) => Promise<Response>} Request */

/**
 * @typedef {object} Reply
 * @property {string | null} opening Tells one loading of the file from every other.
 * @property {string} [note] Why it was loaded again.
 * @property {boolean} [moved] It was loaded again only because it has another name.
 * @property {Screen[]} [screens]
 * @property {string} [error]
 */

/**
 * @param {() => string} path
 * @param {Request} request
 * @param {(reply: Reply, isNew: boolean) => void} receive
 */
export function connect(path, request, receive) {
  const address = `onnxscope/tabs/${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  /** @type {string | null} */
  let opening = null;
  /** @type {[action: string, target: unknown][]} */
  let waiting = [];
  let [busy, closed, afresh] = [false, false, false];

  /**
   * @param {typeof waiting} commands
   * @returns {Promise<Reply>}
   */
  async function post(commands) {
    const isCheck = commands.length === 0;
    const body = JSON.stringify({ path: path(), opening, commands });
    try {
      // A tab that is merely open must not keep an idle server from being shut down.
      const query = isCheck ? "?no_track_activity=1" : "";
      const response = await request(address + query, { method: "POST", body });
      const text = await response.text();
      return response.ok ? parse(text) : { opening: null, error: JSON.parse(text).message };
    } catch {
      if (isCheck && opening) return { opening, screens: [] };
      return { opening: null, error: "The server does not answer." };
    }
  }

  async function exchange() {
    if (busy || closed) return;
    busy = true;
    try {
      do {
        if (afresh) [opening, afresh] = [null, false];
        const reply = await post(waiting.splice(0));
        if (closed) return;
        const isNew = reply.opening !== opening;
        if (isNew || reply.error) waiting = [];
        opening = reply.opening;
        receive(reply, isNew);
      } while (waiting.length > 0 || afresh);
    } finally {
      busy = false;
    }
  }

  return {
    /** Load the file, or ask whether it has changed. */
    check: exchange,
    /** @type {import("../src/screen.js").Send} */
    send(action, target = null) {
      waiting.push([action, target]);
      exchange();
    },
    /** Make the next check load the file again, changed or not. */
    forget() {
      afresh = true;
    },
    /** Let the server unload the file. The next check loads it again. */
    release() {
      request(address, { method: "DELETE", keepalive: true }).catch(() => {});
    },
    close() {
      closed = true;
      this.release();
    },
  };
}
