// The table of results, with the columns and the order that `gleaner results` gives it.

import { bytes, clock, duration } from 'page/format.js';
import { saysNaN } from 'page/results/store.js';

/** @typedef {import('page/results/store.js').TaskRows} TaskRows */

/** How many of the best rows are marked, besides those that tie with them. */
const MARKED = 3;

/** @param {string} name @param {Column['kind']} kind @param {Cells} cells @returns {Column} */
export const textColumn = (name, kind, { texts, numbers }) => ({
  heading: name,
  name,
  kind,
  numbers,
  exact: (row) => texts[row],
  shown: (row) => texts[row] ?? '',
});

/**
 * @param {string} name @param {Float64Array} numbers @param {(number: number) => string} exact
 * @param {(number: number) => string} [inUnit] @returns {Column}
 */
export const figureColumn = (name, numbers, exact, inUnit) => ({
  heading: name,
  name,
  kind: 'own',
  numbers,
  exact: (row) => (Number.isNaN(numbers[row]) ? null : exact(numbers[row])),
  shown: (row) => (Number.isNaN(numbers[row]) ? '' : (inUnit ?? exact)(numbers[row])),
  inUnit,
});

/** What tasks have used. @param {(name: string) => Float64Array} numbersOf */
export const usageColumns = (numbersOf) => [
  ...['elapsed', 'cpu'].map((name) => figureColumn(name, numbersOf(name), (time) => time.toFixed(3), duration)),
  figureColumn('peak_memory', numbersOf('peak_memory').map(Math.floor), String, (size) => bytes(Math.max(size, 1))),
];

/** A name goes to a parameter first, then to gleaner's own column, and then to a value. @param {Column[]} columns */
export function withHeadings(columns) {
  const taken = new Set(columns.filter(({ kind }) => kind !== 'deviation').map(({ name }) => name));
  /** @param {string} name @param {string} prefix */
  const unique = (name, prefix) => {
    while (taken.has(name)) name = prefix + name;
    taken.add(name);
    return name;
  };
  /** @param {string} name @param {string[]} kinds */
  const isOf = (name, kinds) => columns.some((column) => column.name === name && kinds.includes(column.kind));
  for (const column of columns) {
    const { name, kind, deviation } = column;
    if (kind === 'own' && isOf(name, ['param'])) column.heading = unique(name, 'gleaner.');
    if (kind === 'value' && isOf(name, ['param', 'own'])) column.heading = unique(name, 'value.');
    if (kind === 'note' && isOf(name, ['param', 'value'])) column.heading = unique(name, 'gleaner.');
    if (deviation) deviation.heading = unique(`${column.heading}.sd`, 'gleaner.');
  }
  return columns;
}

/** A row for each task. @param {TaskRows} tasks @param {string[]} values @returns {TaskSheet} */
export function taskSheet(tasks, values) {
  /** @param {string} name */
  const own = (name) => textColumn(name, 'own', tasks.cells(name));
  const started = figureColumn(
    'started',
    tasks.cells('start').numbers.map((start) => tasks.origin + start),
    (moment) => new Date(Math.floor(moment) * 1000).toISOString().replace('.000', ''),
    (moment) => clock(moment, 0),
  );
  const columns = [
    own('task'),
    ...[...tasks.params].map(([name, cells]) => textColumn(name, 'param', cells)),
    own('outcome'),
    own('host'),
    started,
    ...usageColumns((name) => tasks.cells(name).numbers),
    figureColumn('exit_code', tasks.cells('exit_code').numbers, String),
    own('version'),
    ...values.flatMap((name) => {
      const cells = tasks.values.get(name);
      return cells ? textColumn(name, 'value', cells) : [];
    }),
  ];
  const outcomes = tasks.cells('outcome').texts;
  const hasResult = new Uint8Array(outcomes.map((outcome) => Number(outcome === 'done' || outcome === 'reused')));
  /** @param {string} name */
  const countOf = (name) => new Set(tasks.cells(name).texts.filter(Boolean)).size;
  const summary = {
    succeeded: d3.sum(hasResult),
    versions: countOf('version'),
    commands: countOf('command'),
    unread: tasks.cells('unread').texts.find(Boolean) ?? null,
  };
  // The steps of a pipeline may have the same parameters, and only their commands then tell them apart.
  if (summary.commands > 1) columns.push(textColumn('command', 'note', tasks.cells('command')));
  return {
    rows: d3.range(tasks.length).filter((row) => tasks.isRead[row]),
    columns: withHeadings(columns),
    hasResult,
    tasksOf: (row) => [row],
    idOf: own('task').shown,
    over: [],
    summary,
  };
}

/** @param {Sheet} sheet @param {string | null} heading */
const columnOf = (sheet, heading) => sheet.columns.find((column) => column.heading === heading);

/** What tells a row from the others, such as `rate=0.1 depth=3`. @param {Sheet} sheet @param {number} row */
export function nameOf({ columns, idOf }, row) {
  const params = columns.filter((column) => column.kind === 'param' && column.exact(row) !== null);
  const named = params.map((column) => `${column.name}=${column.shown(row)}`).join(' ');
  return named || idOf(row);
}

/** With its spread, if it is a mean. @param {Column} column @param {number} row */
export function withSpread(column, row) {
  const spread = column.deviation?.shown(row);
  return spread ? `${column.shown(row)} ± ${spread}` : column.shown(row);
}

/**
 * In either direction, numbers come first, then texts, then the same of tasks that have not succeeded, and blanks last.
 * @param {Sheet} sheet @param {Column} column @param {number} sign @returns {(one: number, other: number) => number}
 */
function comparing({ rows, hasResult }, column, sign) {
  const { numbers } = column;
  const ranks = new Uint8Array(numbers.length);
  /** @type {string[]} */
  const texts = Array(numbers.length).fill('');
  for (const row of rows) {
    const text = Number.isNaN(numbers[row]) ? (column.exact(row) ?? '') : null;
    if (text) texts[row] = saysNaN(text) ? '' : text;
    const isBlank = text !== null && !texts[row];
    ranks[row] = (isBlank ? 4 : 0) + (column.kind === 'value' && !hasResult[row] ? 2 : 0) + (texts[row] ? 1 : 0);
  }
  return (one, other) => {
    if (ranks[one] !== ranks[other]) return ranks[one] - ranks[other];
    if (ranks[one] & 1) return texts[one] < texts[other] ? -sign : texts[one] > texts[other] ? sign : 0;
    return numbers[one] < numbers[other] ? -sign : numbers[one] > numbers[other] ? sign : 0;
  };
}

/** @param {Sheet} sheet @param {string[]} keys Headings, each with a `-` before it to sort downwards, or else a `+`. */
export function sortedRows(sheet, keys) {
  const rows = [...sheet.rows];
  // Sorting is stable, so the key that counts most goes last.
  for (const key of keys.toReversed()) {
    const column = columnOf(sheet, key.replace(/^[-+]/, ''));
    if (column) rows.sort(comparing(sheet, column, key.startsWith('-') ? -1 : 1));
  }
  return rows;
}

/**
 * The place of each of the best rows, the best first. Rows that tie have one place. The worst is never among them, unless it is alone.
 * @param {number[]} rows @param {Column} value @param {'low' | 'high'} direction
 */
export function bestRows(rows, { numbers }, direction) {
  const sign = direction === 'low' ? 1 : -1;
  const scored = rows.filter((row) => Number.isFinite(numbers[row]));
  /** @type {number[]} The lowest scores, in order. */
  const leaders = [];
  let worst = -Infinity;
  for (const row of scored) {
    const score = sign * numbers[row];
    worst = Math.max(worst, score);
    if (leaders.length === MARKED && score >= leaders[MARKED - 1]) continue;
    leaders.splice(d3.bisectRight(leaders, score), 0, score);
    leaders.splice(MARKED);
  }
  const bar = leaders[leaders.length - 1];
  const chosen = scored.filter(
    (row) => sign * numbers[row] <= bar && (sign * numbers[row] < worst || scored.length === 1),
  );
  chosen.sort((one, other) => sign * (numbers[one] - numbers[other]));
  return new Map(chosen.map((row) => [row, 1 + leaders.indexOf(sign * numbers[row])]));
}
