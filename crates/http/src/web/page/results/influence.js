// How much of a value's variance each parameter explains by itself.

import { h, patch } from 'page/dom.js';
import { percent } from 'page/format.js';
import { card } from 'page/parts.js';
import { levelsOf } from 'page/results/scales.js';

const FEWEST_ROWS = 6;
/** A parameter that was sampled has a number of its own in each row, so neighbours are joined in this many groups at most. */
const MOST_GROUPS = 20;

/**
 * The epsilon squared of a one-way analysis of variance. Unlike the plain share, it does not grow with the number of groups.
 * @param {Column} param @param {Float64Array} numbers @param {number[]} plotted
 */
function explained(param, numbers, plotted) {
  const rows = plotted.filter((row) => Number.isFinite(numbers[row]) && param.exact(row) !== null);
  const levels = levelsOf(param, rows);
  const most = levels.hasTexts ? levels.count : Math.min(MOST_GROUPS, Math.floor(rows.length / 2));
  const count = Math.min(levels.count, most);
  if (rows.length < FEWEST_ROWS || count < 2 || count === rows.length) return NaN;
  const mean = rows.reduce((sum, row) => sum + numbers[row], 0) / rows.length;
  const sizes = new Float64Array(count);
  const sums = new Float64Array(count);
  let total = 0;
  for (const row of rows) {
    const group = Math.floor((levels.of(row) * count) / levels.count);
    sizes[group]++;
    sums[group] += numbers[row] - mean;
    total += (numbers[row] - mean) ** 2;
  }
  if (rows.every((row) => numbers[row] === numbers[rows[0]])) return NaN;
  const within = total - d3.sum(sums, (sum, group) => sum ** 2 / sizes[group]);
  return Math.max(0, 1 - within / (rows.length - count) / (total / (rows.length - 1)));
}

export function resultInfluence() {
  const caption = h('small');
  const bars = h('ul', { class: 'results-influence' });
  const node = card('What matters', caption, bars);

  /** @param {Findings} findings */
  function update({ params, value, plotted }) {
    const shares = value ? params.map((param) => ({ param, share: explained(param, value.numbers, plotted) })) : [];
    const known = shares.filter(({ share }) => share >= 0).sort((one, other) => other.share - one.share);
    node.hidden = params.length < 2;
    patch(
      caption,
      known.length
        ? `the share of the variance of ${value?.heading} that each parameter explains alone`
        : 'too few of these rows differ to tell',
    );
    patch(
      bars,
      known.map(({ param, share }) =>
        h(
          'li',
          {},
          h('code', {}, param.heading),
          h('div', { class: 'meter' }, h('i', { 'data-state': 'done', style: `width: ${100 * share}%` })),
          h('span', {}, percent(share)),
        ),
      ),
    );
  }

  return { node, update };
}
