// One row for the tasks that differ only in some parameters, by the rules of `gleaner results --mean-over`.

import { figureColumn, textColumn, usageColumns, withHeadings } from 'page/results/sheet.js';
import { saysNaN } from 'page/results/store.js';

/** @typedef {import('page/results/store.js').TaskRows} TaskRows */

/** The usual names of a parameter that only repeats a task. */
const REPEATING = /^((random|rng)[_-]?)?seeds?$|^(rep|repeat|repetition|replica|replicate)s?$/i;
/** A mean is shown to this many digits. */
const DIGITS = 6;

/** The parameters to take means over unless the user says otherwise. @param {TaskRows} tasks */
export function likelyRepeats(tasks) {
  const names = [...tasks.params.keys()];
  const repeats = names.filter((name) => REPEATING.test(name));
  const rows = d3.range(tasks.length).filter((row) => tasks.isRead[row]);
  if (!repeats.length || repeats.length === names.length) return [];
  return groupsOf(tasks, rows, repeats).length < rows.length ? repeats : [];
}

/** The tasks that run one command and differ only in `over`. @param {TaskRows} tasks @param {number[]} rows @param {string[]} over */
function groupsOf(tasks, rows, over) {
  const params = [...tasks.params];
  const repeats = params.filter(([name]) => over.includes(name)).map(([, cells]) => cells.texts);
  const others = params.filter(([name]) => !over.includes(name)).map(([, cells]) => cells.texts);
  // A task that has none of those parameters stands alone. Each column then splits the groups further.
  let groups = rows.map((row) => (repeats.some((texts) => texts[row] !== null) ? 0 : row + 1));
  for (const texts of [tasks.cells('folder').texts, tasks.cells('command').texts, ...others]) {
    const codeOf = numbering();
    const codes = rows.map((row) => codeOf(texts[row]));
    const count = 1 + codes.reduce((most, code) => Math.max(most, code), 0);
    const groupOf = numbering();
    groups = groups.map((group, index) => groupOf(group * count + codes[index]));
  }
  /** @type {number[][]} */
  const members = [];
  groups.forEach((group, index) => (members[group] ??= []).push(rows[index]));
  return members;
}

/** Numbers things from 0, in the order in which it first meets them. */
function numbering() {
  /** @type {Map<unknown, number>} */
  const known = new Map();
  return (/** @type {unknown} */ thing) => known.get(thing) ?? known.set(thing, known.size).size - 1;
}

/** @param {number[]} numbers */
const meanOf = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length;

/** Without the last digits, which only show how the sum was rounded. @param {number} number */
const rounded = (number) => Number(number.toExponential(13));

/** As the service writes a number that it has worked out. @param {number} number */
function written(number) {
  const size = Math.abs(number);
  if (number !== 0 && (size < 1e-5 || size >= 1e16)) return number.toExponential();
  return Number.isInteger(number) ? `${number}.0` : `${number}`;
}

/** @param {number} number */
const brief = (number) => written(Number.isInteger(number) ? number : Number(number.toPrecision(DIGITS)));

/** A value's means and, if it has any, their deviations. @param {string} name @param {Cells} cells @param {number[][]} groups */
function valueColumns(name, cells, groups) {
  const numbers = new Float64Array(groups.length).fill(NaN);
  const deviations = numbers.slice();
  /** @type {(string | null)[]} What all of a group's tasks say. */
  const constants = groups.map(() => null);
  const isMean = new Uint8Array(groups.length);
  groups.forEach((group, row) => {
    const having = group.filter((task) => cells.texts[task] !== null);
    if (!having.length) return;
    const own = having.map((task) => cells.numbers[task]);
    const mean = meanOf(own);
    if (having.every((task) => cells.texts[task] === cells.texts[having[0]])) {
      constants[row] = cells.texts[having[0]];
      numbers[row] = own[0];
    } else if (having.every((task, index) => !Number.isNaN(own[index]) || saysNaN(cells.texts[task] ?? ''))) {
      isMean[row] = 1;
      numbers[row] = rounded(mean);
    }
    const deviation = Math.sqrt(own.reduce((sum, number) => sum + (number - mean) ** 2, 0) / (own.length - 1));
    if (Number.isFinite(deviation)) deviations[row] = rounded(deviation);
  });
  /** @param {number} row */
  const exact = (row) => (isMean[row] ? written(numbers[row]) : constants[row]);
  /** @param {number} row */
  const isRounded = (row) =>
    !Number.isNaN(deviations[row]) && !Number.isInteger(numbers[row]) && !exact(row)?.endsWith('%');
  /** @type {Column} */
  const value = {
    heading: name,
    name,
    kind: 'value',
    numbers,
    exact,
    shown: (row) => (isRounded(row) ? brief(numbers[row]) : (exact(row) ?? '')),
  };
  if (deviations.every(Number.isNaN)) return [value];
  value.deviation = { ...figureColumn(name, deviations, written, brief), kind: 'deviation', inUnit: undefined };
  return [value, value.deviation];
}

/** @param {TaskRows} tasks @param {Sheet} plain Their own sheet. @param {string[]} over @returns {Sheet} */
export function meanSheet(tasks, plain, over) {
  const groups = groupsOf(tasks, plain.rows, over);
  const counted = groups.map((group) => group.filter((task) => plain.hasResult[task]));
  const noNumbers = new Float64Array(groups.length).fill(NaN);
  const params = [...tasks.params].filter(([name]) => !over.includes(name));
  const outcomes = tasks.cells('outcome').texts;
  const versions = tasks.cells('version').texts;
  /** @param {number[]} group */
  const outcomeOf = (group) => outcomes[group.find((task) => !plain.hasResult[task]) ?? -1] ?? 'done';
  /** @param {number[]} group */
  const versionOf = (group) =>
    group.length && group.every((task) => versions[task] === versions[group[0]]) ? versions[group[0]] : null;
  /** @param {string} name */
  const usage = (name) => {
    const { numbers } = tasks.cells(name);
    return new Float64Array(counted.map((group) => d3.mean(group, (task) => numbers[task]) ?? NaN));
  };
  const columns = [
    ...params.map(([name, { texts, numbers }]) =>
      textColumn(name, 'param', {
        texts: groups.map(([first]) => texts[first]),
        numbers: new Float64Array(groups.map(([first]) => numbers[first])),
      }),
    ),
    textColumn('outcome', 'own', { texts: groups.map(outcomeOf), numbers: noNumbers }),
    figureColumn('tasks', new Float64Array(counted.map((group) => group.length)), String),
    ...usageColumns(usage),
    textColumn('version', 'own', { texts: counted.map(versionOf), numbers: noNumbers }),
    ...plain.columns.flatMap(({ name, kind, exact }) => {
      if (kind === 'note')
        return textColumn(name, kind, { texts: groups.map(([first]) => exact(first)), numbers: noNumbers });
      const cells = kind === 'value' && tasks.values.get(name);
      return cells ? valueColumns(name, cells, counted) : [];
    }),
  ];
  return {
    rows: d3.range(groups.length),
    // As in `gleaner results`, a value that no row has gets no column.
    columns: withHeadings(
      columns.filter(({ kind, exact }) => kind !== 'value' || groups.some((_, row) => exact(row) !== null)),
    ),
    hasResult: new Uint8Array(counted.map((group) => Number(group.length > 0))),
    tasksOf: (row) => groups[row],
    idOf: (row) => plain.idOf(groups[row][0]),
    over,
  };
}
