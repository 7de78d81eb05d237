/**
 * Import ES modules from their source text.
 *
 * anywidget loads its script from a blob, where relative imports cannot resolve. So each module
 * becomes a blob of its own, with its imports rewritten to the others' addresses.
 *
 * @param {Record<string, string>} sources Source text by "folder/file.js".
 * @param {string} entry
 * @returns {Promise<unknown>} The entry module's default export.
 */
export async function link(sources, entry) {
  /** @type {Map<string, string>} */
  const addresses = new Map();

  /** @type {(name: string) => string} */
  const addressOf = (name) => {
    const known = addresses.get(name);
    if (known) return known;
    const source = sources[name].replace(
      /from "(?:\.|\.\.\/(\w+))\/([\w-]+\.js)";$/gm,
      (_, folder, file) => `from "${addressOf(`${folder ?? name.split("/")[0]}/${file}`)}";`,
    );
    const address = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
    addresses.set(name, address);
    return address;
  };

  try {
    return (await import(addressOf(entry))).default;
  } finally {
    for (const address of addresses.values()) URL.revokeObjectURL(address);
  }
}

/**
 * Stand in for a widget while its modules load. anywidget drops every message from the kernel to
 * a widget that was not initialized within two seconds, which a busy page can take.
 *
 * @param {Promise<any>} loading
 */
export function deferred(loading) {
  return {
    /** @param {object} context */
    initialize(context) {
      const started = loading.then((widget) => widget.initialize(context));
      return () => started.then((stop) => stop?.());
    },
    /** @param {object} context */
    render: async (context) => (await loading).render(context),
  };
}
