// Write a notebook that debugs a model or a trace. It is not run.

/** @param {string} name */
function cellsFor(name) {
  // A JSON string is a Python string too. A path that starts with ~ would be taken for a home.
  const file = JSON.stringify(name.replace(/^~/, "./~"));
  if (name.toLowerCase().endsWith(".onnxtrace")) {
    return [
      `import onnxscope as ox\n\ntrace = ox.open_trace(${file})\n` +
        "debugger = ox.show(trace) if isinstance(trace, ox.Calls) else ox.debug(trace)\ndebugger",
      '# To find the node to blame, name another trace or saved values:\n# ox.compare(trace, "expected.npz")',
    ];
  }
  return [
    "import onnxscope as ox\n\n" +
      'inputs = None  # Generated. Or give {"name": array}, or a path such as "inputs.npz".\n' +
      "expected = None  # Saved values or a trace, to find the node to blame.\n" +
      `debugger = ox.debug(${file}, inputs, expected=expected)\ndebugger`,
  ];
}

/**
 * @param {any} services JupyterLab's service manager.
 * @param {string} path
 * @returns {Promise<string>} The new notebook's path, beside the file. No other is overwritten.
 */
export async function createNotebook({ contents, kernelspecs }, path) {
  const cut = path.lastIndexOf("/") + 1;
  const [folder, name] = [path.slice(0, cut), path.slice(cut)];
  await kernelspecs.ready;
  const specs = kernelspecs.specs?.kernelspecs ?? {};
  const kernel = [specs[kernelspecs.specs?.default], ...Object.values(specs)].find(
    (spec) => spec?.language === "python",
  );
  const content = {
    nbformat: 4,
    nbformat_minor: 5,
    metadata: kernel
      ? { kernelspec: { name: kernel.name, display_name: kernel.display_name } }
      : {},
    cells: cellsFor(name).map((source, n) => {
      const unrun = { execution_count: null, outputs: [], metadata: {} };
      return { id: `cell-${n}`, cell_type: "code", source, ...unrun };
    }),
  };
  const untitled = await contents.newUntitled({ path: folder, type: "notebook" });
  await contents.save(untitled.path, { type: "notebook", format: "json", content });

  /** @type {{name: string}[]} */
  const neighbours = (await contents.get(folder)).content;
  const taken = new Set(neighbours.map((other) => other.name));
  const stem = `debug-${name.replace(/\.\w+$/, "")}`;
  let chosen = `${stem}.ipynb`;
  for (let n = 2; taken.has(chosen); n++) chosen = `${stem}-${n}.ipynb`;
  return (await contents.rename(untitled.path, folder + chosen)).path;
}
