// In a report this stands in for the kernel: it answers the screen's commands from the archive.

import { LeftOut } from "./contents.js";
import { ReportGraph } from "./report-graph.js";
import { ReportInspector } from "./report-inspector.js";
import { ReportTables } from "./report-tables.js";

/** @import { Screen } from "../src/wire.js" */
/** @import { Archive, Place } from "./contents.js" */
/** @import { Offers } from "./report-graph.js" */
/** @import { Command } from "./report-tables.js" */

/**
 * @param {Archive} archive
 * @param {(screen: Screen) => void} publish
 * @returns {(action: string, target?: unknown) => void}
 */
export function createReplay(archive, publish) {
  const nodes = new Map(archive.nodes.map((node) => [node.id, node]));
  const [marks, findings] = [new Map(archive.marks), new Map(archive.findings)];
  const links = new Map(archive.links);
  const values = archive.sheets.map(
    (sheet) => new Map(sheet.values.map(([name, node, piece]) => [name, { node, piece }])),
  );
  const graph = new ReportGraph(archive);
  const inspector = new ReportInspector(archive);
  const tables = new ReportTables(archive.tables);
  /** @type {Place} */
  let place = { node: null, value: null };
  let position = archive.controls.position?.index ?? 0;
  let timeline = archive.timelines[0] ?? {};
  let [answers, message] = [0, archive.controls.message];

  /**
   * @param {Place | undefined} wanted Without a value, it is the node's most telling one.
   * @param {boolean} reveal Whether the graph goes there.
   */
  function select(wanted, reveal = true) {
    const node = nodes.get(wanted?.node ?? -1);
    if (!wanted || (wanted.node !== null && !node)) throw new LeftOut("that part of the run");
    if (node && reveal) graph.reveal(node);
    else if (node) graph.pointAt(node);
    else if (wanted.terminal && reveal) graph.revealTerminal(wanted.terminal);
    const value = wanted.value ?? node?.value ?? null;
    const usual = [node?.piece, values[graph.sheet].get(value ?? "")?.piece];
    const [nodePiece = null, valuePiece = null] = wanted.own ?? usual;
    place = { ...wanted, value };
    if (node && node.position !== null) position = node.position + 1;
    inspector.show(nodePiece ?? archive.sheets[graph.sheet].ends, valuePiece);
    if (node && nodePiece === null) throw new LeftOut("the details of that node");
    if (value !== null && valuePiece === null) throw new LeftOut("that value");
  }

  /** @param {number} node */
  const showNode = (node) => select({ node, value: null });

  /** @param {number} at The position before a node. */
  function visit(at) {
    try {
      const step = marks.get(at) ?? archive.steps[at];
      select(typeof step === "number" ? { node: step, value: null } : step);
    } finally {
      position = at + 1;
    }
  }

  /** @param {[node: number, body: number] | null} target */
  const sheetOf = (target) =>
    archive.sheets.findIndex(({ crumbs }) => `${crumbs.at(-1)?.target}` === `${target}`);

  /** @param {[node: number, body: number] | null} target */
  function openBody(target) {
    const sheet = sheetOf(target);
    if (sheet < 0) throw new LeftOut("that body");
    const owner = nodes.get(archive.sheets[graph.sheet].owner ?? -1);
    if (owner?.sheet === sheet) return showNode(owner.id);
    graph.show(sheet);
    select({ node: null, value: null });
  }

  /** @type {Record<string, (target: any) => unknown>} */
  const commands = {
    toggle: (group) => graph.toggle(group),
    fold: () => graph.show(graph.sheet),
    body: openBody,
    colour: (colouring) => Object.assign(graph, { colouring }),
    reach: () => Object.assign(graph, { highlighted: false, traced: false }),
    light_path: (traced) => Object.assign(graph, { traced }),
    highlight_failure: () => Object.assign(graph, { highlighted: !graph.highlighted }),
    node: (node) => select({ node, value: null }, false),
    show_node: showNode,
    run_past: showNode,
    value(value) {
      const piece = inspector.values.get(value) ?? null;
      if (place.own && piece !== null)
        return select({ ...place, value, own: [place.own[0], piece] }, false);
      const owner = values[graph.sheet].get(value)?.node ?? null;
      const stays = place.node !== null && inspector.hasPort(value) && !place.own;
      select({ node: stays ? place.node : owner, value }, false);
    },
    show_value(value) {
      if (graph.sheet !== 0) graph.show(0);
      select({ node: values[0].get(value)?.node ?? null, value });
    },
    find([node, value]) {
      const [, , , , ...names] = archive.index.find(([id]) => id === node) ?? [];
      select({ node, value: names[value] ?? null });
    },
    finding: (number) => select(findings.get(number)),
    link: (depth) => select(links.get(depth)),
    call(number) {
      if (number !== archive.calls.open) throw new LeftOut("the other calls");
      select(archive.start);
    },
    visit,
    seek(to) {
      answers += 1;
      visit(Math.max(to - 1, 0));
    },
    timeline(metric) {
      timeline = archive.timelines.find((other) => other.metric === metric) ?? timeline;
    },
    focus: (index) => inspector.focus(index),
    error: (error) => inspector.draw(error),
    magnify: (window) => Object.assign(inspector, { magnified: window !== null }),
    open_tab: (title) => tables.open(title),
    group_profile: (grouping) => tables.group(grouping),
    filter: (query) => tables.filter(query),
    sort_rows: (title) => tables.sort(title),
    scroll_rows: (middle) => tables.scroll(middle),
    choose_row: (number) => carryOut(...tables.choose(number)),
    dismiss() {},
  };

  /** @type {(...command: Command) => void} */
  function carryOut(action, target) {
    if (!Object.hasOwn(commands, action)) throw new LeftOut("what that would show");
    commands[action](target);
  }

  /** @type {Offers} */
  function offers(action, target) {
    if (action === "node") return Number.isInteger(nodes.get(target)?.piece);
    if (action === "value") return values[graph.sheet].has(target);
    if (action === "body") return sheetOf(target) >= 0;
    return Object.hasOwn(commands, action);
  }

  /** @param {Command} goal */
  function isSelected([action, target]) {
    if (action === "show_node") return target === place.node;
    if (action === "show_value") return target === place.value && graph.sheet === 0;
    const { node, value, own } = (action === "link" ? links : findings).get(Number(target)) ?? {};
    return node === place.node && value === place.value && `${own}` === `${place.own}`;
  }

  /** @param {() => void} change */
  function answer(change, follow = true) {
    const before = place;
    try {
      change();
    } catch (error) {
      if (!(error instanceof LeftOut)) throw error;
      message = error.message;
    }
    const { controls } = archive;
    const tabs = tables.render(isSelected, follow && place !== before);
    if (tabs.table.extras.highlighted !== undefined) {
      tabs.table.extras = { highlighted: graph.highlighted };
    }
    const { why } = tabs.table.extras;
    if (why) tabs.table.extras = { why: { ...why, lit: graph.traced } };
    const standing = controls.position && { ...controls.position, index: position };
    publish({
      calls: archive.calls,
      timeline,
      controls: { ...controls, position: standing, answers, message },
      graph: graph.render(nodes.get(place.node ?? -1)?.box, place.value, offers),
      inspector: inspector.render(offers),
      tables: tabs,
    });
  }

  answer(() => select(archive.start), false);
  return (action, target) => {
    if (action !== "magnify" && action !== "scroll_rows") message = "";
    answer(() => carryOut(action, target));
  };
}
