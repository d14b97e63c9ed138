// Run time against each parameter.

import { colour, h } from 'page/dom.js';
import { TIME_STEPS, counted, duration, figure, firstWhere } from 'page/format.js';
import { shortened } from 'page/labels.js';
import { LETTER, axis, chart, fitted } from 'page/plot.js';

const MOST_MEDIANS = 24;
/** Of the points in a square of this side, only one is drawn. */
const CELL = 3;
/** A mark at either end of the axis has room for so many letters. */
const LETTERS_AT_AN_END = 10;

/** @param {Float64Array} sorted */
const median = (sorted) => (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;

/**
 * How a parameter's values lie along an axis: labels and a few uneven numbers by rank, and others as they are.
 * @param {ParameterRun[]} runs
 */
function spreadOf(runs) {
  const isText = runs.some((run) => run.labels);
  const values = runs.map(({ values, labels }) => (isText ? values.map((at) => labels?.[at] ?? `${at}`) : values));
  const distinct = [...new Set(values.flat())];
  if (!isText) distinct.sort((one, other) => +one - +other);
  const [least, most] = [+distinct[0], +distinct[distinct.length - 1]];
  if (isText || distinct.length <= 12) {
    const ranks = new Map(distinct.map((value, rank) => [value, rank]));
    const places = values.map((run) => run.map((value) => ranks.get(value) ?? 0));
    const name = (/** @type {number} */ rank) => `${distinct[rank] ?? ''}`;
    return { places, name, count: distinct.length, range: [-0.5, distinct.length - 0.5], isRanked: true };
  }
  const isLog = least > 0 && most > 50 * least && +distinct[distinct.length >> 1] < most / 6;
  const place = (/** @type {number | string} */ value) => (isLog ? Math.log10(+value) : +value);
  const margin = (place(most) - place(least)) / 30;
  const name = (/** @type {number} */ at) => figure(Number((isLog ? 10 ** at : at).toPrecision(isLog ? 3 : 12)));
  const range = [place(least) - margin, place(most) + margin];
  return { places: values.map((run) => run.map(place)), name, count: distinct.length, range, isRanked: false };
}

/** @param {ParameterRun[]} runs Of one name, in order. */
function scatterChart(runs) {
  const {
    places,
    name,
    count,
    range: [first, last],
    isRanked,
  } = spreadOf(runs);
  let [xs, ys, longest] = [/** @type {number[]} */ ([]), /** @type {number[]} */ ([]), 1];

  /** @param {Plot} plot */
  function overlay({ ctx, bbox: { left, top, width, height } }) {
    const [cell, side] = [CELL * devicePixelRatio, (xs.length > 2000 ? CELL : 4) * devicePixelRatio];
    const columns = Math.ceil(width / cell) + 1;
    const taken = new Uint8Array(columns * (Math.ceil(height / cell) + 1));
    ctx.fillStyle = `${colour('done')}aa`;
    for (let index = 0; index < xs.length; index++) {
      const [x, y] = [(width * (xs[index] - first)) / (last - first), height * (1 - ys[index] / longest)];
      const square = Math.floor(y / cell) * columns + Math.floor(x / cell);
      if (!taken[square]) ctx.fillRect(left + x - side / 2, top + y - side / 2, side, side);
      taken[square] = 1;
    }
  }

  const longestName = () => Math.max(...Array.from({ length: Math.min(count, 100) }, (_, at) => name(at).length));
  const space = isRanked ? LETTER * (Math.min(longestName(), LETTERS_AT_AN_END) + 2) : 80;
  const ranks = isRanked ? { incrs: [1, 2, 5, 10, 50, 100, 1e3, 1e4, 1e5], grid: { show: false } } : {};
  /** @type {PlotAxis['values']} */
  const marks = (_plot, places, _axis, room, step) => {
    const names = places.map(name);
    if (!isRanked) return names;
    const letters = room / LETTER - 1;
    return shortened(names, step === 1 ? letters : Math.min(letters, LETTERS_AT_AN_END));
  };
  const ink = () => colour('ink');
  const { node, show } = chart(
    {
      height: 180,
      scales: { x: { time: false, range: () => [first, last] }, y: { range: () => [0, longest] } },
      axes: [
        axis(name, { size: 26, space, values: marks, ...ranks }),
        axis(duration, { incrs: TIME_STEPS, size: fitted }),
      ],
      series: [{}, { stroke: ink, width: runs[0].labels ? 0 : 1.5, points: { show: isRanked, size: 7, fill: ink } }],
      padding: [8, (LETTER * LETTERS_AT_AN_END) / 2, 0, 0],
    },
    { overlay, describe: ({ data }, at) => `${name(data[0][at])}: median ${duration(data[1][at] ?? 0)}` },
  );

  /** @param {number} task */
  const runOf = (task) => firstWhere(runs, (run) => run.first + run.count > task);

  /** @param {Bar[]} done */
  function update(done) {
    const groups = isRanked ? count : Math.min(count, MOST_MEDIANS, Math.ceil(done.length / 8));
    const bins = Array.from({ length: groups }, () => ({ sum: 0, times: /** @type {number[]} */ ([]) }));
    [xs, ys, longest] = [[], [], 0.001];
    for (const { task, start, end, yielded } of done) {
      const time = Math.max(0, end - start - yielded);
      const index = runs.length > 1 ? runOf(task) : 0;
      const run = runs[index];
      if (!run || task < run.first || task >= run.first + run.count) continue;
      const x = places[index][Math.floor((task - run.first) / run.stride) % run.values.length];
      const bin = bins[Math.floor((groups * (x - first)) / (last - first))];
      bin.sum += x;
      bin.times.push(time);
      // Multiples of an irrational number spread a value's tasks evenly, and each stays where it is.
      xs.push(isRanked && run.count > count ? x + (((task * Math.SQRT2) % 1) - 0.5) * 0.5 : x);
      ys.push(time);
      longest = Math.max(longest, time * 1.05);
    }
    const filled = bins.filter((bin) => bin.times.length);
    const medians = filled.map((bin) => median(new Float64Array(bin.times).sort()));
    const summary = `Run time of ${counted(xs.length, 'task')} against ${runs[0].name}, up to ${duration(longest / 1.05)}`;
    show([filled.map((bin) => bin.sum / bin.times.length), medians], summary);
  }

  return { node: h('figure', {}, node, h('figcaption', {}, runs[0].name)), update, varies: count > 1 };
}

/** A chart for each parameter that has more than one value. @param {ParameterRun[]} parameters */
export function scatterCharts(parameters) {
  const names = [...new Set(parameters.map((run) => run.name))];
  return names.map((name) => scatterChart(parameters.filter((run) => run.name === name))).filter((one) => one.varies);
}
