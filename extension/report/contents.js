// A report's data, as onnxscope/report writes it.

import { parse, toBytes } from "../src/wire.js";

/** @import { Strip } from "../src/calls.js" */
/** @import { Controls } from "../src/controls.js" */
/** @import { Graph } from "../src/graph.js" */
/** @import { Entry } from "../src/graph-search.js" */
/** @import { Timeline } from "../src/timeline.js" */
/** @import { WholeTable } from "./report-tables.js" */

/** @typedef {number} Piece The number of a line of the archive. */

/**
 * @typedef {object} Sheet The main graph, a body or a function.
 * @property {number | null} owner The node that runs it.
 * @property {Graph["crumbs"]} crumbs
 * @property {{open: number[], piece: Piece}[]} drawings Each with the groups that are open in it.
 * @property {[label: string, around: number[]][]} groups By id.
 * @property {Piece} ends Its inputs and outputs, for the inspector.
 * @property {[name: string, node: number | null, piece: Piece][]} values
 */

/**
 * @typedef {object} Spot A node.
 * @property {number} id
 * @property {number} sheet
 * @property {string} box The key of the box that it is drawn in.
 * @property {number[]} groups Those around it, outermost first.
 * @property {string | null} value The one to show first.
 * @property {number | null} position In the run.
 * @property {Piece | null} piece Null if the report had no room for it.
 */

/**
 * @typedef {object} Place What is selected.
 * @property {number | null} node
 * @property {string | null} value
 * @property {[node: Piece | null, value: Piece | null]} [own] For another run than its sheet's.
 * @property {[sheet: number | null, box: string]} [terminal] Where an input of a graph is drawn.
 */

/**
 * @typedef {object} Contents
 * @property {Partial<Strip>} calls Empty unless the run is a call of a sequence.
 * @property {Controls} controls
 * @property {Timeline[]} timelines
 * @property {string[]} colourings
 * @property {boolean} highlighted Whether the drawings light up the path to a failure.
 * @property {WholeTable[]} tables
 * @property {Sheet[]} sheets
 * @property {Spot[]} nodes
 * @property {Entry[]} index
 * @property {(number | Place)[]} steps By position in the run: the node or, in a body, the place.
 * @property {[position: number, place: Place][]} marks
 * @property {[number: number, place: Place][]} findings
 * @property {[depth: number, place: Place][]} links Those of the chain.
 * @property {Place} start
 */

/** @typedef {Contents & {piece: (number: Piece) => any}} Archive */

/**
 * @param {string} base64
 * @returns {Promise<Archive>}
 */
export async function unpack(base64) {
  const stream = new Blob([toBytes(base64)]).stream();
  const text = await new Response(stream.pipeThrough(new DecompressionStream("deflate"))).text();
  const lines = text.split("\n");
  return { ...parse(lines[lines.length - 1]), piece: (number) => parse(lines[number]) };
}

/** Its message goes on screen. */
export class LeftOut extends Error {
  /** @param {string} what */
  constructor(what) {
    super(`This report leaves out ${what}. To see everything, open the run in a notebook.`);
  }
}
