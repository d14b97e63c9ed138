// A value over two parameters, as a table of colours.

import { h, patch } from 'page/dom.js';
import { counted } from 'page/format.js';
import { shortened } from 'page/labels.js';
import { card, empty } from 'page/parts.js';
import { chosenAmong, headingsOf, menu, toggle, toggles } from 'page/results/controls.js';
import { anyOf } from 'page/results/filters.js';
import { levelsOf, ramp, rampKey, spelled } from 'page/results/scales.js';
import { withSpread } from 'page/results/sheet.js';

const MOST_BANDS = 20;
/** With more columns or rows than this, the cells have no room for their numbers. */
const MOST_WITH_NUMBERS = { across: 8, down: 14 };
const LONGEST_LABEL = 14;

/** A parameter's values in bands. Neighbours share one if there are too many. @param {Column} column @param {number[]} rows */
function bandsOf(column, rows) {
  const levels = levelsOf(column, rows);
  const size = Math.ceil(levels.count / MOST_BANDS);
  const bands = d3.range(0, levels.count, size || 1).map((first) => {
    const last = Math.min(first + size, levels.count) - 1;
    const isRange = last > first && last < levels.numbers.length;
    const ends = [first, last].map((level) => (isRange ? spelled(column, levels.numbers[level]) : levels.text(level)));
    return {
      start: ends[0],
      text: last > first ? ends.join(' to ') : ends[0],
      filter: () =>
        isRange
          ? `${levels.numbers[first]}..${levels.numbers[last]}`
          : anyOf(d3.range(first, last + 1).map(levels.text)),
    };
  });
  const labels = shortened(
    bands.map(({ start }) => start),
    LONGEST_LABEL,
  );
  return { bands, labels, isJoined: size > 1, of: (/** @type {number} */ row) => Math.floor(levels.of(row) / size) };
}

/** @param {import('page/results/choices.js').Choices} choices @param {(row: number) => void} open */
export function resultHeat(choices, open) {
  const acrossMenu = menu('Across', (heading) => choices.set('across', heading));
  const downMenu = menu('Down', (heading) => choices.set('down', heading));
  const summing = h('div');
  const body = h('div', { class: 'results-heat' });

  /** @param {Findings} findings @param {Column} value @param {Column} across @param {Column} down */
  function draw(findings, value, across, down) {
    const { direction, best } = findings;
    const rows = findings.plotted.filter(
      (row) => Number.isFinite(value.numbers[row]) && across.exact(row) !== null && down.exact(row) !== null,
    );
    if (!rows.length)
      return patch(body, empty('Nothing to plot', `No row here has a result with a number for ${value.heading}.`));
    const x = bandsOf(across, rows);
    const y = bandsOf(down, rows);
    /** @type {number[][][]} */
    const cells = y.bands.map(() => x.bands.map(() => []));
    for (const row of rows) cells[y.of(row)][x.of(row)].push(row);

    const isJoined = cells.flat().some((cell) => cell.length > 1);
    const takesBest = direction !== null && choices.get('cells') === 'best';
    /** @param {number[]} cell */
    const figureOf = (cell) => {
      const numbers = cell.map((row) => value.numbers[row]);
      return (!takesBest ? d3.mean(numbers) : direction === 'low' ? d3.min(numbers) : d3.max(numbers)) ?? NaN;
    };
    const figures = cells.map((line) => line.map(figureOf));
    const [least = 0, most = 0] = d3.extent(figures.flat());
    const isLog = least > 0 && (choices.get(`scale.${value.heading}`) ?? (most / least >= 100 && 'log')) === 'log';
    const goodness = (isLog ? d3.scaleLog() : d3.scaleLinear()).domain(
      direction === 'low' ? [most, least] : [least, most],
    );
    const colourOf = ramp();
    const hasNumbers = x.bands.length <= MOST_WITH_NUMBERS.across && y.bands.length <= MOST_WITH_NUMBERS.down;

    /** @param {number} line @param {number} column */
    function cellNode(line, column) {
      const cell = cells[line][column];
      if (!cell.length) return h('td', { class: 'unknown', title: 'No result' });
      const figure = figures[line][column];
      const how = `${spelled(value, figure, 6)}, the ${takesBest ? 'best' : 'mean'} of ${counted(cell.length, 'row')}`;
      const where = `${across.heading}=${x.bands[column].text} ${down.heading}=${y.bands[line].text}`;
      const title = `${where}: ${value.heading} ${cell.length > 1 ? how : withSpread(value, cell[0])}`;
      const onclick = () => {
        if (cell.length === 1) return open(cell[0]);
        choices.setFilter(across.heading, x.bands[column].filter());
        choices.setFilter(down.heading, y.bands[line].filter());
      };
      const share = goodness(figure);
      const style = `background: ${colourOf(share)}; color: ${share > 0.55 ? '#000' : '#fff'}`;
      const text = [cell.some((row) => best.get(row) === 1) && '★', hasNumbers && spelled(value, figure, 3)];
      return h(
        'td',
        {},
        h('button', { type: 'button', title, 'aria-label': title, style, onclick }, text.filter(Boolean).join(' ')),
      );
    }

    const isUpright =
      x.bands.length * Math.max(...x.labels.map((label) => label.length + 1)) > (body.clientWidth - 60) / 6.5;
    const header = x.labels.map((label, column) => h('th', { title: x.bands[column].text }, h('span', {}, label)));
    const lines = y.labels.map((label, line) =>
      h(
        'tr',
        {},
        h('th', { scope: 'row', title: y.bands[line].text }, label),
        x.bands.map((_, column) => cellNode(line, column)),
      ),
    );
    const style = `--lines: ${lines.length}; --label: ${Math.max(3, ...y.labels.map((label) => label.length)) + 2}ch`;
    patch(
      body,
      h(
        'table',
        { class: isUpright && 'upright', style },
        h('thead', {}, h('tr', {}, h('th'), header)),
        h('tbody', {}, lines),
      ),
      rampKey(findings, least, most),
      h(
        'small',
        {},
        `${across.heading} across, ${down.heading} down. `,
        (x.isJoined || y.isJoined) && 'Neighbouring values share a cell, which is labelled with the first. ',
        best.size > 0 && '★ is where the best row lies. ',
        isLog && 'The colours are logarithmic. ',
        isJoined && `A cell has the ${takesBest ? 'best' : 'mean'} of its rows, and a click filters by it.`,
      ),
    );
    const kinds = ['mean', 'best'].map((kind) =>
      toggle(kind, takesBest === (kind === 'best'), () => choices.set('cells', kind)),
    );
    patch(summing, isJoined && direction && toggles('What a cell has', kinds));
  }

  const node = card('Heat map', h('div', { class: 'controls' }, acrossMenu.node, downMenu.node, summing), body);

  /** @param {Findings} findings */
  function update(findings) {
    const { params, value } = findings;
    const across = chosenAmong(choices, 'across', params);
    const others = params.filter((param) => param !== across);
    const down = chosenAmong(choices, 'down', others);
    node.hidden = !(value && across && down);
    if (!value || !across || !down) return;
    acrossMenu.show(headingsOf(params), across.heading);
    downMenu.show(headingsOf(others), down.heading);
    draw(findings, value, across, down);
  }

  return { node, update };
}
