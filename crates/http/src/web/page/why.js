// What a task waits for, in the service's words, with links to the tasks and hosts that they name.

import { addressOf, presentPlace } from 'page/address.js';
import { h } from 'page/dom.js';
import { figure } from 'page/format.js';
import { withHints } from 'page/hints.js';
import { prose } from 'page/parts.js';

/** Its address opens it in the list of tasks. @param {NamedTask} task @param {(id: string) => unknown} [open] In place. */
export function taskLink({ id, label }, open) {
  /** @param {MouseEvent} event */
  function onclick(event) {
    if (!open || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open(id);
  }
  return h('a', { class: 'task-link', href: addressOf(presentPlace().sweep, ['tasks', id]), onclick }, label);
}

/** @param {string} host */
export const hostLink = (host) => h('a', { href: `#/hosts/${encodeURIComponent(host)}` }, host);

/** @param {string} text @param {Set<string>} hosts @param {boolean} hasButtons */
function withHostLinks(text, hosts, hasButtons) {
  // Each odd piece is a word that stands where a host's name would, outside backticks.
  const pieces = text.split(/(?<=\b(?:on|for|with) )([^\s,:;`]+)(?=(?:[^`]*`[^`]*`)*[^`]*$)/);
  /** @type {(Node | string)[]} */
  const nodes = [];
  let words = '';
  pieces.forEach((piece, index) => {
    if (index % 2 && hosts.has(piece)) {
      nodes.push(...withHints(words, hasButtons), hostLink(piece));
      words = '';
    } else words += piece;
  });
  return [...nodes, ...withHints(words, hasButtons)];
}

/**
 * @param {Pick<TaskRow, 'id' | 'reason'>} row @param {Source} source
 * @param {{ hosts?: Set<string>, open?: (id: string) => unknown }} links
 */
export function reasonLines({ id, reason: { clauses, named, held_up_by: count } }, source, { hosts, open } = {}) {
  const isLive = Boolean(source.steer);
  /** @param {string} clause */
  function linked(clause) {
    const nodes = [];
    let rest = clause;
    for (const task of named) {
      const at = rest.indexOf(` ${task.label}, which `) + 1;
      if (!at) continue;
      nodes.push(...prose(rest.slice(0, at)), taskLink(task, open));
      rest = rest.slice(at + task.label.length);
    }
    return [...nodes, ...withHostLinks(rest, (isLive && hosts) || new Set(), isLive)];
  }
  const all = addressOf(presentPlace().sweep, ['tasks'], { holding_up: id });
  return [
    ...clauses.map((clause) => h('p', { class: 'reason' }, linked(clause))),
    count > 1 && isLive && h('a', { class: 'all', href: all }, `See all ${figure(count)}`),
  ];
}

/** For the view of one task. @param {Source} source @param {string} id */
export async function reasonsOf(source, id) {
  const [row] = (await source.rows(new URLSearchParams({ task: id }))).rows;
  return h('div', { class: 'reasons' }, row && reasonLines(row, source));
}
