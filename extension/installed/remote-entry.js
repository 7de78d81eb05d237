// What JupyterLab's builder would generate: a module-federation container, written by hand.
// pip copies this file, also in an editable install, so it only fetches the plugin from the server.

{
  /** @type {Record<string, Record<string, {from: string, get: () => Promise<() => any>}>>} */
  let shared = {};

  /**
   * Return one of JupyterLab's own packages. An extension may offer another version of it.
   * @param {string} name
   */
  const take = async (name) => {
    const offers = Object.values(shared[name]);
    const own = offers.find(({ from }) => /^@jupyter(lab|-notebook)\/app/.test(from));
    return (await (own ?? offers[0]).get())();
  };

  const loadPlugin = async () => {
    const { ServerConnection } = await take("@jupyterlab/services");
    const settings = ServerConnection.makeSettings();
    const address = `${settings.baseUrl}onnxscope/code`;
    const response = await ServerConnection.makeRequest(address, {}, settings);
    if (!response.ok) throw new Error("The server extension onnxscope.viewer does not answer.");
    const { script, style } = await response.json();
    document.head.append(Object.assign(document.createElement("style"), { textContent: style }));
    const blob = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
    const createPlugin = await (await import(blob)).default();
    URL.revokeObjectURL(blob);
    return createPlugin(take);
  };

  const page = /** @type {any} */ (window);
  page._JUPYTERLAB ??= {};
  page._JUPYTERLAB.onnxscope = {
    /** @param {typeof shared} scope */
    init(scope) {
      shared = scope;
    },
    async get() {
      const plugin = await loadPlugin();
      return () => ({ __esModule: true, default: plugin });
    },
  };
}
