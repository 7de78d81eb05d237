// The tab as one of JupyterLab's documents, whose content is never downloaded and never saved.

import { FILE_TYPES } from "./file-types.js";
import { saveCopy } from "./save-copy.js";
import { createViewer } from "./viewer.js";

/** @import { Lab } from "./plugin.js" */

export const VIEWER = "onnxscope";

/**
 * @param {Lab} lab
 * @param {any} app
 */
export function createFactories(lab, app) {
  const { docregistry, services, widgets } = lab;
  const settings = app.serviceManager.serverSettings;
  // While a workspace is being restored, each of its tabs is in front for a moment.
  let isRestored = false;
  const restored = app.restored.then(() => {
    isRestored = true;
  });

  class Models extends docregistry.TextModelFactory {
    get name() {
      return VIEWER;
    }
    /** Without a format, JupyterLab asks only for the file's name and date. */
    get fileFormat() {
      return null;
    }
  }

  class Tabs extends docregistry.ABCWidgetFactory {
    /** @param {any} context */
    createNewWidget(context) {
      neverWrite(context);
      const content = new widgets.Widget();
      const isInSight = () => isRestored && content.isVisible;
      const viewer = createViewer(content.node, () => context.localPath, request, isInSight);
      const checkSoon = () => restored.then(() => requestAnimationFrame(viewer.check));
      Object.assign(content, { onAfterAttach: checkSoon, onAfterShow: checkSoon });
      const revert = context.revert.bind(context);
      context.revert = () => revert().then(viewer.reload); // Reload from Disk
      context.saveAs = () => saveCopy(lab, app, context.path, VIEWER);
      content.disposed.connect(viewer.dispose);
      return new docregistry.DocumentWidget({ content, context });
    }
  }

  /** @type {import("./requests.js").Request} */
  const request = (address, init) =>
    services.ServerConnection.makeRequest(settings.baseUrl + address, init, settings);

  const fileTypes = FILE_TYPES.map(({ name }) => name);
  const options = { name: VIEWER, label: "ONNX viewer", modelName: VIEWER, readOnly: true };
  return {
    models: new Models(),
    tabs: Reflect.construct(Tabs, [{ ...options, fileTypes, defaultFor: fileTypes }]),
  };
}

/**
 * Saving would put the empty document in the file's place. And JupyterLab copies any file that it
 * opens to a checkpoint, however large.
 * @param {any} context
 */
function neverWrite(context) {
  context.model.readOnly = true;
  for (const method of ["save", "createCheckpoint", "restoreCheckpoint"]) {
    context[method] = async () => {};
  }
}
