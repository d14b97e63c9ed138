// The card around the table: which columns it has, how many rows pass, and what else there is to know about them.

import { h, patch } from 'page/dom.js';
import { counted, figure } from 'page/format.js';
import { action, card, prose } from 'page/parts.js';
import { toggle } from 'page/results/controls.js';
import { FILTER_HELP, parseFilter } from 'page/results/filters.js';
import { resultTable } from 'page/results/table.js';

/** gleaner's columns that the table leaves out unless they are asked for. */
const OPTIONAL = ['host', 'started', 'cpu', 'peak_memory', 'exit_code', 'version'];

/** @param {Column} column */
const isOptional = ({ kind, name }) => kind === 'own' && OPTIONAL.includes(name);

/** @param {Findings} findings @param {Column | undefined} senseless A column whose filter is not understood. */
function remarksOn({ sheet, plain, shownValues, otherValues }, senseless) {
  const { succeeded, versions, commands, unread } = plain.summary;
  const leftOut = sheet.over.length ? plain.rows.length - succeeded : 0;
  const more = otherValues.filter(
    (name) => !plain.columns.some((column) => column.kind === 'param' && column.name === name),
  );
  return [
    senseless && `The filter for ${senseless.heading} is not understood, and is left out. Write ${FILTER_HELP}.`,
    sheet.over.length > 0 &&
      `Each row is a mean over ${sheet.over.join(' and ')}, and “.sd” is its standard deviation.`,
    leftOut > 0 && `The means leave out ${counted(leftOut, 'task')} with no result.`,
    // Tasks that each read a file of their own have a version each, which is no news.
    versions > commands &&
      versions < succeeded &&
      `These results were made from ${figure(versions)} different sets of inputs or programs, which the column “version” tells apart.`,
    more.length > 0 && `“Columns” has ${counted(more.length, 'more value')}.`,
    unread && `Values may be missing for some tasks: ${unread}.`,
    succeeded > 0 &&
      !shownValues.length &&
      !otherValues.length &&
      'No task has any value. Have each print JSON or `NAME=VALUE`, or write that to an output.',
  ];
}

/**
 * @param {import('page/results/choices.js').Choices} choices @param {(row: number) => void} open
 * @param {() => Promise<void>} save Downloads the rows as CSV.
 */
export function listingCard(choices, open, save) {
  const table = resultTable(choices, open);
  const count = h('small', { class: 'results-count', role: 'status' });
  const clearing = h('span');
  const offered = h('div');
  const notes = h('div', { class: 'results-notes' });
  const picker = h('details', { class: 'results-columns' }, h('summary', { class: 'button' }, 'Columns'), offered);
  const controls = h('div', { class: 'controls' }, count, clearing, picker, action('Download CSV', save));

  /** @param {Findings} findings */
  function update(findings) {
    const { sheet, rows, value, shownValues, otherValues } = findings;
    /** @param {Column} column */
    const isShown = (column) =>
      !isOptional(column) ||
      column === value ||
      choices.list('also').includes(column.name) ||
      choices.filter(column.heading) !== '';
    const hasParams = sheet.columns.some(({ kind }) => kind === 'param');
    /** Values come before gleaner's own columns, but for a task's id if it has nothing else to go by. @param {Column} column */
    const isLate = ({ kind, name }) => kind === 'note' || (kind === 'own' && (name !== 'task' || hasParams));
    const columns = sheet.columns.filter(isShown);
    table.show(findings, [...columns.filter((column) => !isLate(column)), ...columns.filter(isLate)]);

    const filtered = sheet.columns.filter(({ heading }) => choices.filter(heading));
    patch(count, `${filtered.length ? `${figure(rows.length)} of ` : ''}${counted(sheet.rows.length, 'row')}`);
    patch(
      clearing,
      filtered.length > 0 && h('button', { type: 'button', onclick: () => choices.clearFilters() }, 'Clear filters'),
    );
    /** @param {string} name */
    const valueToggle = (name) =>
      toggle(name, shownValues.includes(name), () => choices.showValue(name, !shownValues.includes(name)));
    /** @param {Column} column */
    const ownToggle = (column) =>
      toggle(column.heading, isShown(column), () => choices.include('also', column.name, !isShown(column)));
    patch(
      offered,
      [...shownValues, ...otherValues].sort().map(valueToggle),
      sheet.columns.filter(isOptional).map(ownToggle),
    );
    const senseless = filtered.find(({ heading }) => !parseFilter(choices.filter(heading)));
    patch(
      notes,
      remarksOn(findings, senseless).map((remark) => remark && h('small', {}, prose(remark))),
    );
  }

  return { node: card('Table', controls, table.node, notes), update };
}
