// The best rows, and the choices that decide them: the value, which way is best, and what is averaged over.

import { h, patch } from 'page/dom.js';
import { counted } from 'page/format.js';
import { card } from 'page/parts.js';
import { headingsOf, menu, toggle, toggles } from 'page/results/controls.js';
import { nameOf, withSpread } from 'page/results/sheet.js';

/** @param {import('page/results/choices.js').Choices} choices @param {(row: number) => void} open */
export function bestCard(choices, open) {
  /** @type {string[]} The values that are offered, and have no column yet. */
  let unread = [];
  const valueMenu = menu('Value', (heading) => {
    choices.set('value', heading);
    if (unread.includes(heading)) choices.showValue(heading, true);
  });
  const judging = h('div', { class: 'controls' });
  const podium = h('div', { class: 'results-best' });

  /** @param {Findings} findings */
  function update({ sheet, plain, plotted, candidates, value, direction, best, otherValues }) {
    unread = otherValues.filter((name) => !plain.columns.some(({ heading }) => heading === name));
    valueMenu.show([...headingsOf(candidates), ...unread], value?.heading ?? '');
    const directions = Object.entries({ low: 'Lowest is best', high: 'Highest is best' }).map(([way, text]) =>
      toggle(text, way === direction, () => choices.set(`best.${value?.heading}`, way)),
    );
    const repeats = plain.columns
      .filter(({ kind }) => kind === 'param')
      .map(({ name }) => {
        const isOver = sheet.over.includes(name);
        const others = sheet.over.filter((other) => other !== name);
        // An empty name keeps the choice in the address when it is of no parameter at all.
        return toggle(name, isOver, () => choices.set('mean', ...(isOver ? [...others, ''] : [...others, name])));
      });
    patch(
      judging,
      value && toggles('Which is best', directions),
      repeats.length > 0 &&
        h('div', { class: 'menu' }, h('span', {}, 'Average over'), toggles('Average over', repeats)),
    );

    const counts = sheet.columns.find(({ kind, name }) => kind === 'own' && name === 'tasks');
    const tiles = [...best]
      .slice(0, 3)
      .map(([row, place]) =>
        h(
          'button',
          { type: 'button', 'data-place': place, onclick: () => open(row) },
          h('span', {}, `★ ${place}`),
          h('strong', {}, value && withSpread(value, row)),
          h('code', {}, nameOf(sheet, row)),
          counts && h('small', {}, `mean of ${counts.shown(row)} of ${counted(sheet.tasksOf(row).length, 'task')}`),
        ),
      );
    let lack = `All of these rows have the same ${value?.heading}, or no number for it.`;
    if (!direction)
      lack = `Say whether the lowest or the highest ${value?.heading} is best, and the best rows are marked.`;
    if (!plotted.length)
      lack = sheet.hasResult.includes(1) ? 'No row with a result passes the filters.' : 'No task has succeeded so far.';
    patch(podium, tiles.length ? tiles : h('p', {}, lack));
  }

  return { node: card('Best', h('div', { class: 'controls' }, valueMenu.node, judging), podium), update };
}
