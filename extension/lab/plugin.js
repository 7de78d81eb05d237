// The JupyterLab plugin: two file types, the tab that opens them, and "Debug in notebook".

import { createNotebook } from "./debug-notebook.js";
import { createFactories, VIEWER } from "./documents.js";
import { FILE_TYPES } from "./file-types.js";

/**
 * JupyterLab's packages, which have no types here. They come from the running application.
 * @typedef {Record<keyof typeof PACKAGES, any>} Lab
 */

const PACKAGES = {
  application: "@jupyterlab/application",
  apputils: "@jupyterlab/apputils",
  docregistry: "@jupyterlab/docregistry",
  filebrowser: "@jupyterlab/filebrowser",
  services: "@jupyterlab/services",
  ui: "@jupyterlab/ui-components",
  widgets: "@lumino/widgets",
};
const DEBUG = "onnxscope:debug-in-notebook";

/** @param {(name: string) => Promise<any>} take */
export default async function createPlugin(take) {
  const loading = Object.entries(PACKAGES).map(async ([key, name]) => [key, await take(name)]);
  /** @type {Lab} */
  const lab = Object.fromEntries(await Promise.all(loading));
  return {
    id: "onnxscope:viewer",
    description: "Opens ONNX models and traces.",
    autoStart: true,
    optional: [
      lab.application.ILayoutRestorer,
      lab.apputils.ICommandPalette,
      lab.filebrowser.IFileBrowserFactory,
    ],
    /** @type {(app: any, restorer: any, palette: any, browsers: any) => void} */
    activate(app, restorer, palette, browsers) {
      const tracker = addViewer(lab, app);
      restorer?.restore(tracker, {
        command: "docmanager:open",
        args: (/** @type {any} */ tab) => ({ path: tab.context.path, factory: VIEWER }),
        name: (/** @type {any} */ tab) => tab.context.path,
      });
      addDebugCommand(lab, app, tracker, browsers);
      palette?.addItem({ command: DEBUG, category: "ONNX" });
    },
  };
}

/**
 * @param {Lab} lab
 * @param {any} app
 * @returns {any} The tracker of the open tabs.
 */
function addViewer(lab, app) {
  const { docRegistry, commands } = app;
  for (const { svg, ...type } of FILE_TYPES) {
    const icon = new lab.ui.LabIcon({ name: `onnxscope:${type.name}`, svgstr: svg });
    docRegistry.addFileType({ ...type, icon, contentType: "file", fileFormat: "base64" });
  }
  const { models, tabs } = createFactories(lab, app);
  const tracker = new lab.apputils.WidgetTracker({ namespace: "onnxscope" });
  tabs.widgetCreated.connect((/** @type {any} */ _, /** @type {any} */ tab) => {
    tab.title.icon = docRegistry.getFileTypesForPath(tab.context.path)[0]?.icon;
    const debug = new lab.ui.CommandToolbarButton({ commands, id: DEBUG, args: { tab: tab.id } });
    tab.toolbar.addItem("debug", debug);
    tab.context.pathChanged.connect(() => tracker.save(tab));
    tracker.add(tab);
  });
  docRegistry.addModelFactory(models);
  docRegistry.addWidgetFactory(tabs);
  return tracker;
}

/**
 * @param {Lab} lab
 * @param {any} app
 * @param {any} tracker
 * @param {any} browsers
 */
function addDebugCommand(lab, app, tracker, browsers) {
  /**
   * @param {{tab?: string, selection?: boolean}} args
   * @returns {string | undefined}
   */
  function pathOf({ tab, selection }) {
    if (!selection) {
      const id = tab ?? app.shell.currentWidget?.id;
      return tracker.find((/** @type {any} */ other) => other.id === id)?.context.path;
    }
    const items = [...(browsers?.tracker.currentWidget?.selectedItems() ?? [])];
    return items.length === 1 ? items[0].path : undefined;
  }
  app.commands.addCommand(DEBUG, {
    label: "Debug in notebook",
    caption: "Create a notebook beside this file that steps through it",
    icon: lab.ui.bugIcon,
    isEnabled: (/** @type {object} */ args) => pathOf(args) !== undefined,
    async execute(/** @type {object} */ args) {
      const file = pathOf(args);
      if (file === undefined) return;
      try {
        const path = await createNotebook(app.serviceManager, file);
        await app.commands.execute("docmanager:open", { path, factory: "Notebook" });
      } catch (error) {
        await lab.apputils.showErrorMessage("The notebook could not be created", error);
      }
    },
  });
  for (const { name } of FILE_TYPES) {
    const selector = `.jp-DirListing-item[data-file-type="${name}"]`;
    app.contextMenu.addItem({ command: DEBUG, args: { selection: true }, selector, rank: 2 });
  }
}
