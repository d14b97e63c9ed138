// A value against a parameter: a dot for each row, and a line through the means.

import { colour, h, patch } from 'page/dom.js';
import { counted } from 'page/format.js';
import { card, empty, showTip } from 'page/parts.js';
import { axis, chart } from 'page/plot.js';
import { chosenAmong, headingsOf, logToggle, menu, toggles } from 'page/results/controls.js';
import { axisOf, levelsOf, short } from 'page/results/scales.js';
import { nameOf, withSpread } from 'page/results/sheet.js';

const HEIGHT = 320;
/** As many as the style sheet has colours. */
const MOST_SERIES = 8;
/** A parameter with more values than this gets no line, and more means than this get no whiskers. */
const MOST_MEANS = 200;
/** So near, in pixels, the pointer is on a dot. */
const REACH = 14;

/** @typedef {{ series: number, rows: number[], mean: number, spread: number }} Mean */

/**
 * The mean of each series at each value of the parameter. The spread of a single row is that of its repeats.
 * @param {number[]} rows @param {Column} across @param {Column} value @param {(row: number) => number} seriesOf
 * @returns {Mean[]}
 */
function meansOf(rows, across, value, seriesOf) {
  const levels = levelsOf(across, rows);
  if (levels.count > MOST_MEANS) return [];
  /** @type {number[][]} */
  const groups = [];
  for (const row of rows) (groups[seriesOf(row) * levels.count + levels.of(row)] ??= []).push(row);
  return groups.filter(Boolean).map((group) => {
    const numbers = group.map((row) => value.numbers[row]);
    const spread = d3.deviation(numbers) ?? value.deviation?.numbers[group[0]] ?? NaN;
    return { series: seriesOf(group[0]), rows: group, mean: d3.mean(numbers) ?? NaN, spread };
  });
}

/** All that is drawn. @param {Findings} findings @param {Column} across @param {Column} value @param {Column | undefined} by
 * @param {import('page/results/choices.js').Choices} choices */
function sceneOf(findings, across, value, by, choices) {
  const valued = findings.plotted.filter((row) => Number.isFinite(value.numbers[row]));

  const x = axisOf(across, valued, choices);
  const rows = valued.filter((row) => (x.names ? x.names.of(row) >= 0 : Number.isFinite(across.numbers[row])));
  // Colours follow the whole table, so that a filter does not change them.
  const series = by && levelsOf(by, findings.sheet.rows);
  /** A row that lacks the parameter is in a series of its own. @param {number} row */
  const seriesOf = (row) => (!series ? 0 : series.of(row) < 0 ? MOST_SERIES : series.of(row));
  const means = meansOf(rows, across, value, seriesOf);
  const reach = means.flatMap(({ mean, spread }) => [mean - spread, mean + spread]);
  const y = axisOf(value, rows, choices, reach);
  const dots = { x: rows.map(x.at), y: rows.map(y.at), series: rows.map(seriesOf) };
  return { findings, rows, series, means, x, y, dots };
}

/** @typedef {ReturnType<typeof sceneOf>} Scene */

/** @param {Plot} plot @param {Scene} scene */
function paint({ ctx, bbox }, { findings, rows, means, x, y, dots }) {
  const ratio = devicePixelRatio;
  /** @param {number} place */
  const left = (place) => bbox.left + place * bbox.width;
  /** @param {number} place */
  const top = (place) => bbox.top + (1 - place) * bbox.height;
  /** @param {number} across @param {number} up @param {number} radius */
  const circle = (across, up, radius) => {
    ctx.beginPath();
    ctx.arc(left(across), top(up), radius * ratio, 0, 2 * Math.PI);
  };
  const colours = d3
    .range(MOST_SERIES + 1)
    .map((series) => colour(series < MOST_SERIES ? `series-${series}` : 'muted'));
  const isCrowded = rows.length > 2000;
  const hasJoinedRows = means.some((mean) => mean.rows.length > 1);
  ctx.setLineDash([]);

  // Of the dots that fall on one spot, only the first is drawn.
  const spot = Math.ceil(2 * ratio);
  const width = Math.ceil(bbox.width / spot) + 1;
  const taken = new Uint8Array(width * (Math.ceil(bbox.height / spot) + 1));
  ctx.globalAlpha = hasJoinedRows ? 0.35 : 0.75;
  rows.forEach((_, index) => {
    const at =
      Math.floor((dots.y[index] * bbox.height) / spot) * width + Math.floor((dots.x[index] * bbox.width) / spot);
    if (taken[at]) return;
    taken[at] = 1;
    ctx.fillStyle = colours[dots.series[index]];
    if (isCrowded) return ctx.fillRect(left(dots.x[index]) - spot / 2, top(dots.y[index]) - spot / 2, spot, spot);
    circle(dots.x[index], dots.y[index], 3);
    ctx.fill();
  });

  ctx.globalAlpha = 1;
  const cap = means.length > 40 ? 0 : 4 * ratio;
  means.forEach(({ series, rows: [row], mean, spread }, index) => {
    const across = left(x.at(row));
    const before = means[index - 1];
    Object.assign(ctx, { strokeStyle: colours[series], fillStyle: colours[series], lineWidth: ratio });
    if (spread > 0 && means.length <= MOST_MEANS) {
      const ends = [mean - spread, mean + spread].map((end) => top(Math.max(0, y.place(end))));
      ctx.fillRect(across - ratio / 2, ends[1], ratio, ends[0] - ends[1]);
      ends.forEach((end) => ctx.fillRect(across - cap, end - ratio / 2, 2 * cap, ratio));
    }
    // Nothing lies between two names, and one value is no function of another, so no line joins those.
    if (before?.series === series && !x.names && x.column.kind === 'param') {
      ctx.beginPath();
      ctx.moveTo(left(x.at(before.rows[0])), top(y.place(before.mean)));
      ctx.lineTo(across, top(y.place(mean)));
      Object.assign(ctx, { lineWidth: 2 * ratio }).stroke();
    }
    circle(x.at(row), y.place(mean), cap ? 3.5 : 1.5);
    ctx.fill();
  });

  Object.assign(ctx, { strokeStyle: colour('ink'), lineWidth: 1.5 * ratio });
  for (const row of [...findings.best.keys()].slice(0, MOST_MEANS)) {
    circle(x.at(row), y.at(row), findings.best.get(row) === 1 ? 8 : 5.5);
    ctx.stroke();
  }
}

/** @param {import('page/results/choices.js').Choices} choices @param {(row: number) => void} open */
export function resultPlot(choices, open) {
  /** @type {Scene | null} */
  let scene = null;
  /** Both of uPlot's scales run from 0 to 1, and the scene's axes say what lies where. @param {'x' | 'y'} side @param {number} pixels */
  const sideAxis = (side, pixels) => {
    const marks = (/** @type {Plot} */ { width, height }) =>
      scene?.[side].marks(Math.max(2, Math.floor(((side === 'x' ? width : height) - 60) / pixels))) ?? [];
    return axis(() => '', {
      splits: (plot) => marks(plot).map(({ place }) => place),
      values: (plot) => marks(plot).map(({ text }) => text),
      size: (_plot, texts) => (side === 'x' ? 26 : 16 + 6.5 * Math.max(3, ...(texts ?? []).map((text) => text.length))),
    });
  };
  const unit = { time: false, range: () => /** @type {[number, number]} */ ([0, 1]) };
  const { node, plot, show } = chart(
    {
      height: HEIGHT,
      padding: [8, 20, 0, 0],
      cursor: { show: false },
      scales: { x: unit, y: unit },
      axes: [sideAxis('x', 64), sideAxis('y', 36)],
      series: [{}, { paths: () => null, points: { show: false } }],
    },
    { overlay: (plot) => scene && paint(plot, scene) },
  );
  const tip = h('div', { class: 'tip', hidden: true });
  plot.over.append(tip);

  /** The row or the mean that is under the pointer. @param {MouseEvent} event */
  function pointedAt({ offsetX, offsetY }) {
    if (!scene) return null;
    const { rows, means, dots, x, y } = scene;
    const { clientWidth, clientHeight } = plot.over;
    /** @param {number} across @param {number} up */
    const distance = (across, up) => (across * clientWidth - offsetX) ** 2 + ((1 - up) * clientHeight - offsetY) ** 2;
    const dot = d3.minIndex(rows, (_, index) => distance(dots.x[index], dots.y[index]));
    const toDot = distance(dots.x[dot], dots.y[dot]);
    /** @param {Mean} mean */
    const toMean = (mean) => distance(x.at(mean.rows[0]), y.place(mean.mean));
    const mean = d3.least(
      means.filter((mean) => mean.rows.length > 1),
      toMean,
    );
    if (mean && toMean(mean) < Math.min(toDot, REACH ** 2)) {
      const figures = `${y.column.heading} ${short(mean.mean, 6)} ± ${short(mean.spread, 6)}`;
      return {
        text: `${x.column.heading}=${x.column.shown(mean.rows[0])}\n${figures}\nover ${counted(mean.rows.length, 'row')}`,
      };
    }
    if (!(toDot < REACH ** 2)) return null;
    const row = rows[dot];
    return { row, text: `${nameOf(scene.findings.sheet, row)}\n${y.column.heading} ${withSpread(y.column, row)}` };
  }
  plot.over.onpointermove = (event) => {
    const found = pointedAt(event);
    plot.over.style.cursor = found?.row === undefined ? '' : 'pointer';
    showTip(tip, found?.text ?? '', event.offsetX, event.offsetY);
  };
  plot.over.onpointerleave = () => showTip(tip, '');
  plot.over.onclick = (event) => {
    const row = pointedAt(event)?.row;
    if (row !== undefined) open(row);
  };

  const against = menu('Against', (heading) => choices.set('x', heading));
  const colouredBy = menu('Colour by', (heading) => choices.set('colour', heading));
  const logs = h('div');
  const key = h('div', { class: 'results-key' });
  const lack = h('div');
  const controls = h('div', { class: 'controls' }, against.node, colouredBy.node, logs);

  /** @param {Scene} scene @param {Column | undefined} by */
  function drawKey({ series, means, x, y, findings }, by) {
    const isJoined = means.some((mean) => mean.rows.length > 1);
    const hasWhiskers = means.length <= MOST_MEANS && means.some((mean) => mean.spread > 0);
    const spreadOf = isJoined ? 'those rows' : 'the repeats';
    const swatches = d3
      .range(series?.count ?? 0)
      .map((level) =>
        h('li', {}, h('i', { style: `--swatch: var(--series-${level})` }), `${by?.heading}=${series?.text(level)}`),
      );
    patch(
      key,
      h('strong', {}, `${y.column.heading} against ${x.column.heading}`),
      h('ul', { class: 'legend' }, swatches),
      h(
        'small',
        {},
        isJoined && `Pale dots are rows, and solid ones their mean at each ${x.column.heading}. `,
        hasWhiskers && `Whiskers are one standard deviation of ${spreadOf}. `,
        findings.best.size > 0 && 'The best rows are ringed.',
      ),
    );
  }

  /** @param {Findings} findings */
  function update(findings) {
    const { sheet, params, value } = findings;
    const others = sheet.columns.filter(
      (column) => column !== value && (column.kind === 'value' || ['elapsed', 'started'].includes(column.name)),
    );
    const choosable = [...new Set([...params, ...others])];
    const across = chosenAmong(choices, 'x', choosable);
    const colourable = params.filter((param) => param !== across && levelsOf(param, sheet.rows).count <= MOST_SERIES);
    const by = choices.get('colour') === '' ? undefined : chosenAmong(choices, 'colour', colourable);
    against.show(headingsOf(choosable), across?.heading ?? '');
    colouredBy.show(colourable.length ? ['', ...headingsOf(colourable)] : [], by?.heading ?? '');
    scene = across && value ? sceneOf(findings, across, value, by, choices) : null;
    if (!scene?.rows.length) scene = null;
    node.hidden = key.hidden = !scene;
    patch(
      lack,
      !scene &&
        empty('Nothing to plot', `No row here has a result with a number for ${value?.heading ?? 'any value'}.`),
    );
    const buttons = scene ? [logToggle('log x', scene.x, choices), logToggle('log y', scene.y, choices)] : [];
    patch(logs, buttons.some(Boolean) && toggles('Logarithmic axes', buttons));
    if (!scene) return;
    drawKey(scene, by);
    const unitLine = [0, 1];
    show([unitLine, unitLine], `${value?.heading} against ${across?.heading}, in ${counted(scene.rows.length, 'row')}`);
    // The scales never change, so uPlot has to be told that the marks have.
    plot.redraw(false, true);
  }

  node.classList.add('results-plot');
  return { node: card('Plot', controls, node, key, lack), update };
}
