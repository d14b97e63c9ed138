// What is typed under a column's heading: `0.1`, `<0.3`, `1..5`, `adam`, `=adam`, `a|b`, or `!` before any of them.

import { numberIn } from 'page/results/store.js';

export const FILTER_HELP = '0.1, <0.3, >=2, 1..5, part of a text, =a whole text, one|another, or ! before any of them';

/**
 * @typedef {object} Filter
 * @property {(column: Column, row: number) => boolean} passes
 * @property {[number, number]} [bounds] If it is one range of numbers.
 */

/** @param {number} least @param {number} most @param {boolean} isStrict @returns {Filter | null} */
function between(least, most, isStrict = false) {
  if (Number.isNaN(least) || Number.isNaN(most)) return null;
  const [low, high] = [Math.min(least, most), Math.max(least, most)];
  const edge = isStrict ? (high === Infinity ? low : high) : NaN;
  return {
    passes: ({ numbers }, row) => numbers[row] >= low && numbers[row] <= high && numbers[row] !== edge,
    bounds: [low, high],
  };
}

/** @param {string} text @returns {Filter | null} */
function alternative(text) {
  const [, sign, rest] = /^(<=|>=|<|>|=|)\s*(.*)$/s.exec(text.trim()) ?? ['', '', ''];
  const number = numberIn(rest);
  if (sign.startsWith('<')) return between(-Infinity, number, sign === '<');
  if (sign.startsWith('>')) return between(number, Infinity, sign === '>');
  if (sign === '=') {
    return { passes: (column, row) => column.numbers[row] === number || (column.exact(row) ?? '').trim() === rest };
  }
  const ends = rest.split('..').map(numberIn);
  const range = ends.length === 2 && between(ends[0], ends[1]);
  if (range) return range;
  const part = rest.toLowerCase();
  return {
    passes(column, row) {
      if (!Number.isNaN(number) && !Number.isNaN(column.numbers[row])) return column.numbers[row] === number;
      return column.shown(row).toLowerCase().includes(part);
    },
  };
}

/** `null` if the text makes no sense. @param {string} text @returns {Filter | null} */
export function parseFilter(text) {
  const isNegated = text.trimStart().startsWith('!');
  const words = text.replace(/^\s*!/, '').split(/(?<!\\)\|/);
  const parts = words.filter((word) => word.trim()).map((word) => alternative(word.replaceAll('\\|', '|')));
  const sound = parts.filter((part) => part !== null);
  if (!parts.length) return { passes: () => true };
  if (sound.length < parts.length) return null;
  if (sound.length === 1 && !isNegated) return sound[0];
  return { passes: (column, row) => sound.some((part) => part.passes(column, row)) !== isNegated };
}

/** The filter that passes just these texts. @param {string[]} texts */
export const anyOf = (texts) => texts.map((text) => `=${text.replaceAll('|', '\\|')}`).join('|');

/** In the sweep's order. @param {Sheet} sheet @param {(heading: string) => string} textOf */
export function filteredRows(sheet, textOf) {
  let { rows } = sheet;
  for (const column of sheet.columns) {
    const text = textOf(column.heading);
    const filter = text && parseFilter(text);
    if (filter) rows = rows.filter((row) => filter.passes(column, row));
  }
  return rows;
}
