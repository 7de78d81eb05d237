// "Save As" for a file that the browser never holds: the server copies it.

/** @import { Lab } from "./plugin.js" */

/**
 * Ask for a path, copy the file there, and open the copy. No file is overwritten.
 * @param {Lab} lab
 * @param {any} app
 * @param {string} source
 * @param {string} factory What opens the copy.
 */
export async function saveCopy({ apputils }, app, source, factory) {
  const { contents } = app.serviceManager;
  const question = { title: "Save File As…", text: source, okLabel: "Save" };
  const { value: path } = await apputils.InputDialog.getText(question);
  if (!path || path === source) return;
  try {
    // Jupyter chooses a copy's name itself.
    const copy = await contents.copy(source, path.split("/").slice(0, -1).join("/"));
    await contents.rename(copy.path, path).catch(async (/** @type {Error} */ error) => {
      await contents.delete(copy.path);
      throw error;
    });
    await app.commands.execute("docmanager:open", { path, factory });
  } catch (error) {
    await apputils.showErrorMessage("The file could not be saved", error);
  }
}
