// The shape of what onnxscope/view/presenter.py sends, and of the commands that go back.

/**
 * @typedef {(action: string, target?: unknown) => void} Send
 * @typedef {[name: string, text: string][]} Facts
 */

/**
 * @typedef {object} Position
 * @property {number} index
 * @property {number} length
 * @property {boolean} done
 * @property {number} depth How many calls and loops enclose the node.
 * @property {string} status
 * @property {string} device
 * @property {[kind: string, index: number][]} marks
 */

/**
 * @typedef {object} Controls
 * @property {string} title
 * @property {Position | null} position Null for a model that is not running.
 * @property {{tone: string, title: string, detail: string, goal: [string, number] | null} | null} banner
 * @property {boolean} moving
 * @property {boolean} busy The kernel has more to do, and waits for a "proceed".
 * @property {number} slices How many of those it has answered.
 * @property {string} message
 */

/**
 * @typedef {object} Graph
 * @property {string} svg
 * @property {{label: string, action: string, target: unknown}[]} crumbs
 * @property {string} spotlight The key of the box to bring into view.
 * @property {number} spotlights Counts such requests, so that a repeated one is seen.
 */

/**
 * @typedef {object} HeatMap
 * @property {string} title
 * @property {number} rows
 * @property {number} columns
 * @property {DataView} cells Little-endian float32, row by row.
 * @property {number} limit The magnitude that gets the strongest colour.
 */

/**
 * @typedef {object} CloseUp
 * @property {number[]} shape
 * @property {number[]} index The element in focus.
 * @property {number[]} axes The tensor's axes that the plane spans: none, one or two.
 * @property {HeatMap[]} maps
 * @property {{rows: number[], columns: number[], cells: string[][], focus: Facts}} table
 */

/**
 * @typedef {object} Histogram
 * @property {number[]} counts
 * @property {string} low
 * @property {string} high
 * @property {boolean} sampled
 */

/**
 * @typedef {object} ValueDetails
 * @property {string} name
 * @property {string} label
 * @property {string} type
 * @property {string | null} absent Why there is nothing to show.
 * @property {number[] | null} worst
 * @property {{verdict: string, explanation: string, facts: Facts} | null} finding
 * @property {Facts} facts
 * @property {Histogram | null} histogram
 * @property {CloseUp | null} closeUp
 */

/**
 * @typedef {object} NodeDetails
 * @property {number} id
 * @property {string} label
 * @property {string} opType
 * @property {Facts} facts
 * @property {string} source
 * @property {string | null} ran
 * @property {[name: string, index: number][]} bodies
 * @property {boolean} runnable
 */

/**
 * @typedef {{direction: string, name: string, label: string, type: string, known: boolean}} Port
 * @typedef {{node: NodeDetails | null, ports: Port[], value: ValueDetails | null}} Inspector
 * @typedef {{target: string, number?: number, verdict?: string, cells: string[]}} Row
 * @typedef {{rows: Row[], note: string}} Table
 */

/**
 * @typedef {object} Tables
 * @property {(Table & {culprits: number}) | null} findings
 * @property {Table} values
 * @property {string[] | null} breakpoints
 * @property {string} query
 * @property {string | null} selected
 */

export {};
