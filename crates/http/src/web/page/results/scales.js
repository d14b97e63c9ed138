// Where a column's cells lie on an axis, and which colour they have.

import { colour, h } from 'page/dom.js';
import { shortened } from 'page/labels.js';

/** The part of an axis that is left free at each end. */
const MARGIN = 0.04;
/** A logarithmic axis suits a parameter that spans at least this factor, or a value that spans the next. */
const LOG_SPAN = { param: 8, value: 100 };
const LONGEST_MARK = 12;

/**
 * @typedef {object} Levels The different cells of a column, numbers first and in order.
 * @property {number} count
 * @property {boolean} hasTexts
 * @property {Float64Array} numbers
 * @property {(row: number) => number} of A row's level, or -1.
 * @property {(level: number) => string} text
 */

/** @type {WeakMap<Column, { codes: Int32Array, examples: number[] }>} */
const codings = new WeakMap();

/** Each row's level among all of the column's, or -1, and a row that has each. @param {Column} column */
function codingOf(column) {
  const known = codings.get(column);
  if (known) return known;
  const { numbers } = column;
  /** @type {Map<number | string, number>} */
  const firstRows = new Map();
  const firsts = new Int32Array(numbers.length).map((_, row) => {
    const key = Number.isFinite(numbers[row]) ? numbers[row] : column.exact(row);
    if (key !== null && !firstRows.has(key)) firstRows.set(key, row);
    return key === null ? -1 : (firstRows.get(key) ?? -1);
  });
  const rows = [...firstRows.values()];
  // Texts keep the order of the sweep, in which `small medium large` makes sense.
  const examples = [
    ...rows.filter((row) => Number.isFinite(numbers[row])).sort((one, other) => numbers[one] - numbers[other]),
    ...rows.filter((row) => !Number.isFinite(numbers[row])),
  ];
  const levelOfFirst = new Int32Array(numbers.length);
  examples.forEach((row, level) => (levelOfFirst[row] = level));
  const coding = { codes: firsts.map((first) => (first < 0 ? -1 : levelOfFirst[first])), examples };
  codings.set(column, coding);
  return coding;
}

/** The levels that these rows have. @param {Column} column @param {number[]} rows @returns {Levels} */
export function levelsOf(column, rows) {
  const { codes, examples } = codingOf(column);
  const levelOfCode = new Int32Array(examples.length).fill(-1);
  for (const row of rows) if (codes[row] >= 0) levelOfCode[codes[row]] = 0;
  const present = examples.filter((_, code) => levelOfCode[code] === 0);
  present.forEach((row, level) => (levelOfCode[codes[row]] = level));
  const numbers = new Float64Array(present.map((row) => column.numbers[row]).filter(Number.isFinite));
  return {
    count: present.length,
    hasTexts: numbers.length < present.length,
    numbers,
    of: (row) => (codes[row] < 0 ? -1 : levelOfCode[codes[row]]),
    text: (level) => column.shown(present[level]),
  };
}

/** Whether the column has more than one level. @param {Column} column @param {number[]} rows */
export function varies(column, rows) {
  const first = rows.find((row) => column.exact(row) !== null);
  return first !== undefined && rows.some((row) => (column.exact(row) ?? column.exact(first)) !== column.exact(first));
}

/** A number with the few digits that a mark needs. @param {number} number */
export function short(number, digits = 4) {
  const size = Math.abs(number);
  const near = Number(
    number.toPrecision(size >= 1 ? Math.max(digits, Math.min(7, Math.ceil(Math.log10(size)))) : digits),
  );
  return near !== 0 && (size < 1e-4 || size >= 1e7) ? near.toExponential().replace('+', '') : `${near}`;
}

/** @param {Column} column @param {number} number */
export const spelled = (column, number, digits = 4) => column.inUnit?.(number) ?? short(number, digits);

/**
 * @typedef {object} Axis Places are from 0 to 1.
 * @property {Column} column
 * @property {Levels | null} names Its levels, if it is not an axis of numbers.
 * @property {boolean} isLog @property {boolean} mayBeLog
 * @property {(row: number) => number} at NaN for a row that has no place.
 * @property {(number: number) => number} place
 * @property {(place: number) => number} numberAt
 * @property {(most: number) => { place: number, text: string }[]} marks
 */

/** @param {Column} column @param {Levels} names @returns {Axis} */
function axisOfNames(column, names) {
  /** @param {number} level */
  const place = (level) => (level + 0.5) / names.count;
  return {
    column,
    names,
    isLog: false,
    mayBeLog: false,
    at: (row) => (names.of(row) < 0 ? NaN : place(names.of(row))),
    place,
    numberAt: (at) => at * names.count - 0.5,
    marks(most) {
      const levels = d3.range(0, names.count, Math.ceil(names.count / most));
      const texts = shortened(levels.map(names.text), LONGEST_MARK);
      return levels.map((level, index) => ({ place: place(level), text: texts[index] }));
    },
  };
}

/**
 * An axis is logarithmic if the user says so, or else if its numbers are spread more evenly that way.
 * @param {Column} column @param {number[]} rows @param {import('page/results/choices.js').Choices} choices
 * @param {number[]} room Other numbers that it should hold.
 * @returns {Axis}
 */
export function axisOf(column, rows, choices, room = []) {
  // A value such as `converged` has names on its axis, as a parameter may.
  const hasLevels = column.kind === 'param' || !rows.some((row) => Number.isFinite(column.numbers[row]));
  const levels = hasLevels ? levelsOf(column, rows) : null;
  if (levels?.hasTexts) return axisOfNames(column, levels);
  const numbers =
    levels?.numbers ?? new Float64Array(rows.map((row) => column.numbers[row]).filter(Number.isFinite)).sort();
  const least = numbers[0] ?? 0;
  const most = numbers.at(-1) ?? 0;
  const middle = (numbers[(numbers.length - 1) >> 1] + numbers[numbers.length >> 1]) / 2;
  const mayBeLog = least > 0 && most > least;
  const isEven =
    Math.abs(Math.log(middle / least) / Math.log(most / least) - 0.5) <
    Math.abs((middle - least) / (most - least) - 0.5);
  const suitsLog = most / least >= LOG_SPAN[levels ? 'param' : 'value'] && isEven;
  const said = choices.get(`scale.${column.heading}`);
  const isLog = mayBeLog && (said ? said === 'log' : suitsLog);

  const held = [least, most, ...room.filter((number) => Number.isFinite(number) && (!isLog || number > least / 10))];
  const domain = [d3.min(held) ?? 0, d3.max(held) ?? 0];
  const scale = (isLog ? d3.scaleLog() : d3.scaleLinear()).domain(domain).range([MARGIN, 1 - MARGIN]);
  /** @param {number} count */
  function markedNumbers(count) {
    // A parameter's own few values say more than round ones, as long as they do not touch.
    const isApart = (/** @type {number} */ number, /** @type {number} */ index) =>
      !index || scale(number) - scale(numbers[index - 1]) > 0.7 / count;
    if (levels && numbers.length <= count && numbers.every(isApart)) return [...numbers];
    if (!isLog || domain[1] < 10 * domain[0]) return d3.ticks(domain[0], domain[1], count * 0.7);
    // Of D3's marks at every digit of each decade, those are kept that there is room for.
    const [finer, coarser] = ['125', '1'].map((leads) =>
      scale.ticks(count).filter((tick) => leads.includes(tick.toExponential()[0])),
    );
    return finer.length <= count || coarser.length < 2 ? finer : coarser;
  }
  return {
    column,
    names: null,
    isLog,
    mayBeLog,
    at: (row) => (Number.isFinite(column.numbers[row]) ? scale(column.numbers[row]) : NaN),
    place: (number) => (isLog && number <= 0 ? 0 : scale(number)),
    numberAt: scale.invert,
    marks: (count) =>
      markedNumbers(count).map((number) => ({ place: scale(number), text: spelled(column, number, 12) })),
  };
}

/** From the colour of the worst, at 0, to that of the best. @returns {(share: number) => string} */
export const ramp = () => d3.interpolateRgbBasis([0, 1, 2, 3, 4].map((stop) => colour(`ramp-${stop}`)));

/** The key to the ramp. @param {Findings} findings @param {number} least @param {number} most */
export function rampKey({ value, direction }, least, most) {
  const ends = [least, most].map((number) => value && spelled(value, number));
  const [worst, best] = direction === 'low' ? ends.toReversed() : ends;
  return h(
    'small',
    { class: 'ramp results-ramp' },
    `${value?.heading}: ${worst}`,
    h('i'),
    best,
    direction && ' (best)',
  );
}
