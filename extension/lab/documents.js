// The tab as one of JupyterLab's documents, whose content is never downloaded and never saved.

import { FILE_TYPES } from "./file-types.js";
import { createViewer } from "./viewer.js";

/** @import { Lab } from "./plugin.js" */

export const VIEWER = "onnxscope";

/**
 * @param {Lab} lab
 * @param {any} settings Those of the connection to the server.
 */
export function createFactories({ docregistry, services, widgets }, settings) {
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
      const viewer = createViewer(content.node, () => context.localPath, request);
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
  for (const method of ["save", "saveAs", "createCheckpoint", "restoreCheckpoint"]) {
    context[method] = async () => {};
  }
}
