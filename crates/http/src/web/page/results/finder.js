// Works out what the table and the charts show, from the store's rows and the user's choices.

import { filteredRows } from 'page/results/filters.js';
import { likelyRepeats, meanSheet } from 'page/results/means.js';
import { varies } from 'page/results/scales.js';
import { bestRows, sortedRows, taskSheet } from 'page/results/sheet.js';

/** Which way is best, by the last telling word in a value's name, until the user says. */
const DIRECTIONS = {
  low: /^(loss|err|error|errors|mse|rmse|mae|mape|nll|perplexity|ppl|wer|cost|regret|latency|time|runtime|seconds|elapsed|cpu|memory|residual)$/,
  high: /^(acc|accuracy|score|f1|auc|auroc|precision|recall|reward|bleu|iou|r2|throughput|speedup|fitness)$/,
};
const USAGE = ['elapsed', 'cpu', 'peak_memory'];

/** @param {string} heading @returns {Findings['direction']} */
function likelyDirection(heading) {
  const words = heading
    .replace(/([a-z])([A-Z])/g, '$1 $2')
    .toLowerCase()
    .split(/[^a-z0-9]+/);
  // As in `neg_log_loss`, which is best when it is high. That is for the user to say.
  if (words.some((word) => ['neg', 'negative', 'minus', 'inverse', 'std', 'sd'].includes(word))) return null;
  const telling = words.findLast((word) => DIRECTIONS.low.test(word) || DIRECTIONS.high.test(word));
  return !telling ? null : DIRECTIONS.low.test(telling) ? 'low' : 'high';
}

/** Gives what `work` last gave, unless `keys` have changed. @template T @returns {(keys: unknown[], work: () => T) => T} */
function remembering() {
  /** @type {{ keys: unknown[], made: T } | undefined} */
  let last;
  return (keys, work) => {
    if (!last || keys.some((key, index) => key !== last?.keys[index])) last = { keys, made: work() };
    return last.made;
  };
}

/** The columns by which rows can be judged. @param {Sheet} sheet */
function judgeable({ columns, rows }) {
  const numeric = columns.filter(({ numbers }) => rows.some((row) => Number.isFinite(numbers[row])));
  return [
    ...numeric.filter(({ kind }) => kind === 'value'),
    ...numeric.filter(({ kind, name }) => kind === 'own' && USAGE.includes(name)),
  ];
}

/** Gives a function that does again only the steps that a change bears on. @param {import('page/results/choices.js').Choices} choices */
export function finder(choices) {
  /** @type {(keys: unknown[], work: () => TaskSheet) => TaskSheet} */
  const plainMemory = remembering();
  /** @type {(keys: unknown[], work: () => Sheet) => Sheet} */
  const sheetMemory = remembering();
  /** @type {(keys: unknown[], work: () => number[]) => number[]} */
  const orderMemory = remembering();

  /**
   * @param {import('page/results/store.js').ResultStore} store
   * @param {number} version The store changes while it reads, and its rows are taken anew only when this does.
   * @returns {Findings}
   */
  return ({ tasks, shared, valueNames }, version) => {
    const hidden = choices.list('hide');
    const shownValues = [...new Set([...shared, ...choices.list('show')])]
      .filter((name) => !hidden.includes(name))
      .sort();
    const plain = plainMemory([version, JSON.stringify(shownValues)], () => taskSheet(tasks, shownValues));
    const repeats = choices.get('mean') === null ? null : choices.list('mean');
    const sheet = sheetMemory([plain, JSON.stringify(repeats)], () => {
      const over = (repeats ?? likelyRepeats(tasks)).filter((name) => tasks.params.has(name));
      return over.length ? meanSheet(tasks, plain, over) : plain;
    });
    const keys = choices.list('sort');
    const order = orderMemory([sheet, JSON.stringify(keys)], () => sortedRows(sheet, keys));
    const passing = filteredRows(sheet, (heading) => choices.filter(heading));
    const passes = new Uint8Array(sheet.hasResult.length);
    for (const row of passing) passes[row] = 1;
    const rows = order.filter((row) => passes[row]);
    const plotted = passing.filter((row) => sheet.hasResult[row]);
    const candidates = judgeable(sheet);
    const values = candidates.filter(({ kind }) => kind === 'value');
    const value =
      candidates.find(({ heading }) => heading === choices.get('value')) ??
      values.find(({ heading }) => likelyDirection(heading)) ??
      candidates.at(0);
    const said = choices.get(`best.${value?.heading}`);
    const direction = said === 'low' || said === 'high' ? said : likelyDirection(value?.heading ?? '');
    const params = sheet.columns.filter((column) => column.kind === 'param' && varies(column, sheet.rows));
    const best = value && direction ? bestRows(plotted, value, direction) : new Map();
    const otherValues = [...valueNames].filter((name) => !shownValues.includes(name)).sort();
    return { sheet, plain, rows, plotted, params, candidates, value, direction, best, shownValues, otherValues };
  };
}
