// A sweep's results: the choice of what is best, the table, and the charts. All of them show the rows that pass the filters.
//
// `store` follows the sweep, `sheet` and `means` make a table of it, and `choices` holds what the user has asked for.

import { h, keepDrawn, patch, viewSignal } from 'page/dom.js';
import { counted, figure } from 'page/format.js';
import { action, badge, card, complaint, empty, modal, prose, table } from 'page/parts.js';
import { Choices } from 'page/results/choices.js';
import { headingsOf, menu, toggle, toggles } from 'page/results/controls.js';
import { csvOf } from 'page/results/csv.js';
import { FILTER_HELP, filteredRows, parseFilter } from 'page/results/filters.js';
import { resultHeat } from 'page/results/heat.js';
import { likelyRepeats, meanSheet } from 'page/results/means.js';
import { resultParallel } from 'page/results/parallel.js';
import { resultPlot } from 'page/results/plot.js';
import { varies } from 'page/results/scales.js';
import { bestRows, nameOf, sortedRows, taskSheet, withSpread } from 'page/results/sheet.js';
import { download } from 'page/results/source.js';
import { ResultStore } from 'page/results/store.js';
import { resultTable } from 'page/results/table.js';
import { showTask } from 'page/task.js';

/** Which way is best, by the last telling word in a value's name, until the user says. */
const DIRECTIONS = {
  low: /^(loss|err|error|errors|mse|rmse|mae|mape|nll|perplexity|ppl|wer|cost|regret|latency|time|runtime|seconds|elapsed|cpu|memory|residual)$/,
  high: /^(acc|accuracy|score|f1|auc|auroc|precision|recall|reward|bleu|iou|r2|throughput|speedup|fitness)$/,
};
/** gleaner's columns that the table leaves out unless they are asked for. */
const OPTIONAL = ['host', 'started', 'cpu', 'peak_memory', 'exit_code', 'version'];
const USAGE = ['elapsed', 'cpu', 'peak_memory'];
/** The slower charts wait for so long a pause in typing or dragging. */
const PAUSE_MS = 80;
/** New results are fetched only after this many times as long as the last ones took to draw. */
const REST_FACTOR = 4;
const MOST_REPEATS_LISTED = 200;

/** The store of the sweep that was last shown, so that coming back to it reads only what is new. */
let kept = { sweep: '', store: new ResultStore() };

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

/** @param {Source} source @param {Place} place @returns {Panel} */
export function resultsPanel(source, place) {
  const signal = viewSignal();
  const choices = new Choices(place.query, drawSoon);
  let store = new ResultStore();
  let sweepName = '';
  /** @type {Findings | null} */
  let findings = null;
  let frame = 0;
  let timer = 0;
  let drawnVersion = -1;
  let restUntil = 0;

  /** @param {number} position */
  const openTask = (position) =>
    showTask(source, position, store.tasks.origin).catch((error) =>
      modal('The task cannot be shown', h('p', {}, complaint(error))),
    );

  /** A row of means lists its tasks first. @param {number} row */
  function open(row) {
    if (!findings) return;
    const { sheet, value } = findings;
    const tasks = sheet.tasksOf(row);
    if (tasks.length === 1) return openTask(tasks[0]);
    const { columns } = plainSheet();
    const repeats = columns.filter(({ kind, name }) => kind === 'param' && sheet.over.includes(name));
    const own = columns.find(({ kind, name }) => kind === value?.kind && name === value.name);
    const outcomes = store.tasks.cells('outcome').texts;
    const lines = tasks.slice(0, MOST_REPEATS_LISTED).map((task) => {
      const text = repeats.map((column) => `${column.name}=${column.shown(task)}`).join(' ');
      const link = h('button', { type: 'button', class: 'link', onclick: () => openTask(task) }, text);
      return [link, badge(outcomes[task] ?? ''), own?.shown(task)];
    });
    const rest = tasks.length - lines.length;
    modal(
      nameOf(sheet, row),
      table(['Task', 'Outcome', `>${own?.heading ?? ''}`], lines),
      rest > 0 && h('small', {}, `To reach the other ${figure(rest)}, switch off “Average over”.`),
    );
  }

  const grid = resultTable(choices, open);
  const plot = resultPlot(choices, open);
  const heat = resultHeat(choices, open);
  const parallel = resultParallel(choices, open);
  const valueMenu = menu('Value', (heading) => {
    choices.set('value', heading);
    if (!findings?.sheet.columns.some((column) => column.heading === heading)) showValue(heading, true);
  });
  const judging = h('div', { class: 'controls' });
  const podium = h('div', { class: 'results-best' });
  const count = h('small', { class: 'results-count', role: 'status' });
  const clearing = h('span');
  const offered = h('div');
  const notes = h('div', { class: 'results-notes' });
  const reading = h('p', { class: 'notice', role: 'status', hidden: true });
  const saving = action(
    'Download CSV',
    () => findings && download(`${sweepName}-results.csv`, [csvOf(findings.sheet, findings.rows)]),
  );
  const picker = h('details', { class: 'results-columns' }, h('summary', { class: 'button' }, 'Columns'), offered);
  const charts = h('div', { class: 'stack' }, h('div', { class: 'results-pair' }, plot.node, heat.node), parallel.node);
  const body = h(
    'div',
    { class: 'stack', hidden: true },
    card('Best', h('div', { class: 'controls' }, valueMenu.node, judging), podium),
    card('Table', h('div', { class: 'controls' }, count, clearing, picker, saving), grid.node, notes),
    charts,
  );
  const node = h('div', { class: 'stack results' }, reading, body);

  /** The values that get a column, in the order of their names. */
  const valueNames = () =>
    [...new Set([...store.shared, ...choices.list('show')])]
      .filter((name) => !choices.list('hide').includes(name))
      .sort();

  /** @param {string} name @param {boolean} isShown */
  function showValue(name, isShown) {
    choices.include('show', name, isShown);
    choices.include('hide', name, !isShown);
    if (isShown) catchUp().catch((error) => modal('That did not work', h('p', { role: 'alert' }, complaint(error))));
  }

  /** @type {(keys: unknown[], work: () => Sheet) => Sheet} */
  const plainMemory = remembering();
  /** @type {(keys: unknown[], work: () => Sheet) => Sheet} */
  const sheetMemory = remembering();
  /** @type {(keys: unknown[], work: () => number[]) => number[]} */
  const orderMemory = remembering();
  // The store changes while it reads, so a sheet is kept until a draw is asked for with a new version.
  const plainSheet = () =>
    plainMemory([drawnVersion, JSON.stringify(valueNames())], () => taskSheet(store.tasks, valueNames()));

  function presentSheet() {
    const plain = plainSheet();
    const said = choices.get('mean') === null ? null : choices.list('mean');
    return sheetMemory([plain, JSON.stringify(said)], () => {
      const over = (said ?? likelyRepeats(store.tasks)).filter((name) => store.tasks.params.has(name));
      return over.length ? meanSheet(store.tasks, plain, over) : plain;
    });
  }

  /** The columns by which rows can be judged. @param {Sheet} sheet */
  function judgeable({ columns, rows }) {
    const numeric = columns.filter(({ numbers }) => rows.some((row) => Number.isFinite(numbers[row])));
    return [
      ...numeric.filter(({ kind }) => kind === 'value'),
      ...numeric.filter(({ kind, name }) => kind === 'own' && USAGE.includes(name)),
    ];
  }

  /** @returns {Findings} */
  function find() {
    const sheet = presentSheet();
    const keys = choices.list('sort');
    const order = orderMemory([sheet, JSON.stringify(keys)], () => sortedRows(sheet, keys));
    const rows = filteredRows(sheet, order, (heading) => choices.filter(heading));
    const plotted = rows.filter((row) => sheet.hasResult[row]);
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
    return { sheet, rows, plotted, params, value, direction, best };
  }

  /** @param {Findings} findings */
  function drawBest({ sheet, plotted, value, direction, best }) {
    const taken = new Set(sheet.columns.flatMap(({ heading, name }) => [heading, name]));
    const unread = [...store.valueNames].filter((name) => !taken.has(name) && !store.tasks.params.has(name)).sort();
    valueMenu.show([...headingsOf(judgeable(sheet)), ...unread], value?.heading ?? '');
    const directions = Object.entries({ low: 'Lowest is best', high: 'Highest is best' }).map(([way, text]) =>
      toggle(text, way === direction, () => choices.set(`best.${value?.heading}`, way)),
    );
    const repeats = [...store.tasks.params.keys()].map((name) => {
      const isOver = sheet.over.includes(name);
      const others = sheet.over.filter((other) => other !== name);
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

  /** @param {Findings} findings */
  function drawTable(findings) {
    const { sheet, rows, value } = findings;
    /** @param {Column} column */
    const isOptional = ({ kind, name }) => kind === 'own' && OPTIONAL.includes(name);
    /** @param {Column} column */
    const isShown = (column) =>
      !isOptional(column) ||
      column === value ||
      choices.list('also').includes(column.name) ||
      choices.filter(column.heading) !== '';
    /** Values come before gleaner's own columns, and so does a task's id if it has nothing else to go by. @param {Column} column */
    const isLate = ({ kind, name }) => kind === 'own' && (name !== 'task' || store.tasks.params.size > 0);
    const columns = sheet.columns.filter(isShown);
    grid.show(findings, [...columns.filter((column) => !isLate(column)), ...columns.filter(isLate)]);

    const filtered = sheet.columns.filter(({ heading }) => choices.filter(heading));
    patch(count, `${filtered.length ? `${figure(rows.length)} of ` : ''}${counted(sheet.rows.length, 'row')}`);
    patch(
      clearing,
      filtered.length > 0 && h('button', { type: 'button', onclick: () => choices.clearFilters() }, 'Clear filters'),
    );
    const shownValues = new Set(valueNames());
    patch(
      offered,
      [...store.valueNames]
        .sort()
        .map((name) => toggle(name, shownValues.has(name), () => showValue(name, !shownValues.has(name)))),
      sheet.columns
        .filter(isOptional)
        .map((column) =>
          toggle(column.heading, isShown(column), () => choices.include('also', column.name, !isShown(column))),
        ),
    );

    const { hasResult, rows: tasks } = plainSheet();
    const leftOut = sheet.over.length ? tasks.filter((task) => !hasResult[task]).length : 0;
    const unread = store.tasks.cells('unread').texts.find(Boolean);
    const hidden = [...store.valueNames].filter(
      (name) => !shownValues.has(name) && !store.tasks.params.has(name),
    ).length;
    const senseless = filtered.find(({ heading }) => !parseFilter(choices.filter(heading)));
    const remarks = [
      senseless && `The filter for ${senseless.heading} is not understood, and is left out. Write ${FILTER_HELP}.`,
      sheet.over.length > 0 &&
        `Each row is a mean over ${sheet.over.join(' and ')}, and “.sd” is its standard deviation.`,
      leftOut > 0 && `The means leave out ${counted(leftOut, 'task')} with no result.`,
      hidden > 0 && `“Columns” has ${counted(hidden, 'more value')}.`,
      unread && `Values may be missing for some tasks: ${unread}.`,
      !store.valueNames.size &&
        hasResult.includes(1) &&
        'No task has any value. Have each print JSON or `NAME=VALUE`, or write that to an output.',
    ];
    patch(
      notes,
      remarks.map((remark) => remark && h('small', {}, prose(remark))),
    );
  }

  function draw() {
    frame = 0;
    if (signal.aborted || drawnVersion < 0) return;
    const began = performance.now();
    const found = (findings = find());
    body.hidden = false;
    charts.hidden = !found.value || !found.sheet.hasResult.includes(1);
    drawBest(found);
    drawTable(found);
    parallel.update(found);
    const took = performance.now() - began;
    clearTimeout(timer);
    charts.ariaBusy = 'true';
    timer = setTimeout(() => {
      if (signal.aborted) return;
      const resumed = performance.now();
      plot.update(found);
      heat.update(found);
      charts.ariaBusy = null;
      restUntil = performance.now() + REST_FACTOR * (took + performance.now() - resumed);
    }, PAUSE_MS);
  }

  function drawSoon() {
    frame ||= requestAnimationFrame(draw);
  }

  function drawNews() {
    if (drawnVersion === store.version) return;
    drawnVersion = store.version;
    cancelAnimationFrame(frame);
    draw();
  }

  async function catchUp() {
    try {
      await store.update(source.results, choices.list('show'), (read, total) => {
        // A notice that came and went with each update would move the page under the pointer.
        if (!findings || !reading.hidden) reading.hidden = read >= total;
        patch(reading, `Only ${figure(read)} of ${counted(total, 'task')} have been read so far.`);
        if (!findings) drawNews();
      });
    } finally {
      drawNews();
    }
    reading.hidden = true;
    if (!store.tasks.length) patch(node, empty('No tasks'));
  }

  /** @param {SweepStatus} status */
  async function refresh(status) {
    const sweep = `${status.number} ${Math.round(status.at + status.submitted)}`;
    if (kept.sweep !== sweep) kept = { sweep, store: new ResultStore() };
    store = kept.store;
    sweepName = status.name;
    if (status.ended !== null || performance.now() >= restUntil) await catchUp();
  }

  keepDrawn(node, drawSoon);
  return { node, refresh };
}
