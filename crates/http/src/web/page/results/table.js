// The table of results. Only the rows in sight exist, so it is as quick with a million as with ten.

import { h, patch } from 'page/dom.js';
import { figure } from 'page/format.js';
import { badge } from 'page/parts.js';
import { FILTER_HELP, parseFilter } from 'page/results/filters.js';
import { nameOf } from 'page/results/sheet.js';

const ROWS_IN_SIGHT = 12;
/** These two are as in the style sheet. The header's height includes room for a scroll bar. */
const ROW_HEIGHT = 31;
const HEADER_HEIGHT = 80;
/** Browsers cannot scroll much further. */
const TALLEST = 8_000_000;
const LONGEST_CELL = 200;

/** @param {import('page/results/choices.js').Choices} choices @param {(row: number) => void} open */
export function resultTable(choices, open) {
  const headings = h('tr');
  const filters = h('tr');
  const body = h('tbody');
  const table = h('table', {}, h('thead', {}, headings, filters), body);
  const track = h('div', {}, table);
  const node = h('div', { class: 'results-table', tabindex: 0, role: 'region', 'aria-label': 'Results' }, track);
  /** @type {Findings | undefined} */
  let findings;
  /** @type {Column[]} */
  let columns = [];
  /** @type {Map<string, HTMLInputElement>} */
  const fields = new Map();
  /** @type {Map<string, number>} The longest text that each column has shown. It never shrinks, so nothing jumps. */
  const widths = new Map();
  /** @type {Set<Column>} */
  let numeric = new Set();

  /** A click sorts upwards, then downwards, then not. With Shift, it settles ties. @param {string} heading @param {boolean} isAdded */
  function sortBy(heading, isAdded) {
    const keys = choices.list('sort');
    const upwards = /^[-+]/.test(heading) ? `+${heading}` : heading;
    const downwards = `-${heading}`;
    const next = keys.includes(upwards) ? [downwards] : keys.includes(downwards) ? [] : [upwards];
    const others = isAdded ? keys.filter((key) => key !== upwards && key !== downwards) : [];
    node.scrollTop = 0;
    choices.set('sort', ...others, ...next);
  }

  /** @param {Column} column */
  function headingCell(column) {
    const { heading, kind } = column;
    const key = choices.list('sort').find((key) => key.replace(/^[-+]/, '') === heading);
    const onclick = (/** @type {MouseEvent} */ click) => sortBy(heading, click.shiftKey);
    return h(
      'th',
      {
        class: `${kind} ${numeric.has(column) ? 'number' : ''}`,
        'aria-sort': key && (key.startsWith('-') ? 'descending' : 'ascending'),
        style: `min-width: ${Math.min(widths.get(heading) ?? 0, 32) + 3}ch`,
      },
      h('button', { type: 'button', title: 'Sort by this. Hold Shift to settle ties by it.', onclick }, heading),
    );
  }

  /** @param {string} heading */
  function fieldOf(heading) {
    const oninput = () => {
      node.scrollTop = 0;
      choices.setFilter(heading, field.value);
    };
    const usual = { type: 'text', placeholder: 'filter', size: 1, spellcheck: 'false', autocapitalize: 'off' };
    /** @type {HTMLInputElement} */
    const field =
      fields.get(heading) ?? h('input', { ...usual, 'aria-label': `Filter ${heading}`, title: FILTER_HELP, oninput });
    fields.set(heading, field);
    if (field.value !== choices.filter(heading)) field.value = choices.filter(heading);
    field.ariaInvalid = parseFilter(field.value) ? null : 'true';
    return field;
  }

  /** @param {Column} column @param {number} row */
  function cell(column, row) {
    const text = column.shown(row).slice(0, LONGEST_CELL);
    widths.set(column.heading, Math.max(widths.get(column.heading) ?? 0, text.length));
    const isOutcome = column.kind === 'own' && column.name === 'outcome';
    const isDoubtful = column.kind === 'value' && !findings?.sheet.hasResult[row];
    const classes = [numeric.has(column) && 'number', isDoubtful && 'doubtful', column === findings?.value && 'judged'];
    return h(
      'td',
      { class: classes.filter(Boolean).join(' '), title: text.length > 30 && text },
      isOutcome ? badge(text) : text,
    );
  }

  function drawRows() {
    if (!findings) return;
    const { sheet, rows, best } = findings;
    const range = node.scrollHeight - node.clientHeight;
    const first = range > 0 ? Math.round((node.scrollTop / range) * Math.max(0, rows.length - ROWS_IN_SIGHT)) : 0;
    const lines = rows.slice(first, first + ROWS_IN_SIGHT).map((row, index) => {
      const place = best.get(row);
      const label = `Open ${nameOf(sheet, row)}${place ? `, number ${place} of the best` : ''}`;
      // A drag that selects text is no click.
      const onclick = () => getSelection()?.type !== 'Range' && open(row);
      return h(
        'tr',
        { 'aria-rowindex': first + index + 3, 'data-place': place, onclick },
        h('th', { scope: 'row' }, h('button', { type: 'button', 'aria-label': label }, place ? `★ ${place}` : '›')),
        columns.map((column) => cell(column, row)),
      );
    });
    patch(body, lines);
    patch(headings, h('th', { 'aria-label': 'Place among the best' }), columns.map(headingCell));
  }

  /** @param {Findings} fresh @param {Column[]} shown */
  function show(fresh, shown) {
    findings = fresh;
    columns = shown;
    const { sheet, rows } = fresh;
    /** @param {Column} column */
    const isNumeric = (column) =>
      !Number.isNaN(column.numbers[sheet.rows.find((row) => column.exact(row) !== null) ?? -1] ?? NaN);
    numeric = new Set(columns.filter(isNumeric));
    const wanted = columns.map(({ heading }) => fieldOf(heading));
    const present = [...filters.querySelectorAll('input')];
    if (wanted.length !== present.length || wanted.some((field, index) => field !== present[index])) {
      const focused = wanted.find((field) => field === document.activeElement);
      filters.replaceChildren(h('td'), ...wanted.map((field) => h('td', {}, field)));
      focused?.focus();
    }
    // The height follows the whole table, so that the charts stay put while a brush filters it.
    const height = HEADER_HEIGHT + ROW_HEIGHT * Math.min(sheet.rows.length, ROWS_IN_SIGHT);
    const beyond = Math.min(TALLEST, ROW_HEIGHT * (rows.length - ROWS_IN_SIGHT));
    node.style.height = `${height}px`;
    track.style.height = beyond > 0 ? `${height + beyond}px` : '';
    table.ariaRowCount = `${rows.length + 2}`;
    node.ariaLabel = `Results: ${figure(rows.length)} of ${figure(sheet.rows.length)} rows`;
    drawRows();
  }

  node.addEventListener('scroll', drawRows, { passive: true });
  return { node, show };
}
