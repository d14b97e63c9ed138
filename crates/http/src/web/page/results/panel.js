// A sweep's results: the best rows, the table and the charts. All of them show the rows that pass the filters.
//
// `store` follows the sweep, `choices` holds what the user has asked for, and `finder` makes of both what is shown.

import { h, keepDrawn, patch, viewSignal } from 'page/dom.js';
import { counted, figure } from 'page/format.js';
import { badge, complaint, modal, table } from 'page/parts.js';
import { bestCard } from 'page/results/best.js';
import { Choices } from 'page/results/choices.js';
import { csvOf } from 'page/results/csv.js';
import { finder } from 'page/results/finder.js';
import { resultHeat } from 'page/results/heat.js';
import { resultInfluence } from 'page/results/influence.js';
import { listingCard } from 'page/results/listing.js';
import { resultParallel } from 'page/results/parallel.js';
import { resultPlot } from 'page/results/plot.js';
import { nameOf } from 'page/results/sheet.js';
import { download } from 'page/results/source.js';
import { ResultStore } from 'page/results/store.js';
import { showTask } from 'page/task.js';

/** The slower charts wait for so long a pause in typing or dragging. */
const PAUSE_MS = 80;
/** New results are fetched only after this many times as long as the last ones took to draw. */
const REST_FACTOR = 4;
const MOST_REPEATS_LISTED = 200;

/** The store of the sweep that was last shown, so that coming back to it reads only what is new. */
let kept = { sweep: '', store: new ResultStore() };

/** Lists the tasks of a row of means. @param {Findings} findings @param {number} row @param {(position: number) => void} openTask */
function showRepeats({ sheet, plain: { columns }, value }, row, openTask) {
  const tasks = sheet.tasksOf(row);
  const repeats = columns.filter(({ kind, name }) => kind === 'param' && sheet.over.includes(name));
  const own = columns.find(({ kind, name }) => kind === value?.kind && name === value.name);
  const outcome = columns.find(({ kind, name }) => kind === 'own' && name === 'outcome');
  const lines = tasks.slice(0, MOST_REPEATS_LISTED).map((task) => {
    const text = repeats.map((column) => `${column.name}=${column.shown(task)}`).join(' ');
    const link = h('button', { type: 'button', class: 'link', onclick: () => openTask(task) }, text);
    return [link, badge(outcome?.shown(task) ?? ''), own?.shown(task)];
  });
  const rest = tasks.length - lines.length;
  modal(
    nameOf(sheet, row),
    table(['Task', 'Outcome', `>${own?.heading ?? ''}`], lines),
    rest > 0 && h('small', {}, `To reach the other ${figure(rest)}, switch off “Average over”.`),
  );
}

/** @param {Source} source @param {Place} place @returns {Panel} */
export function resultsPanel(source, place) {
  const signal = viewSignal();
  const choices = new Choices(place.query, (key) => {
    drawSoon();
    if (key === 'show')
      catchUp().catch((error) => modal('That did not work', h('p', { role: 'alert' }, complaint(error))));
  });
  const find = finder(choices);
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

  /** @param {number} row */
  function open(row) {
    const tasks = findings?.sheet.tasksOf(row) ?? [];
    if (tasks.length === 1) openTask(tasks[0]);
    else if (findings) showRepeats(findings, row, openTask);
  }

  /** It waits for the rows that are still being read, as a file would not say that it lacks them. */
  async function save() {
    await catchUp();
    const { sheet, rows } = find(store, drawnVersion);
    download(`${sweepName}-results.csv`, [csvOf(sheet, rows)]);
  }

  const best = bestCard(choices, open);
  const listing = listingCard(choices, open, save);
  const plot = resultPlot(choices, open);
  const heat = resultHeat(choices, open);
  const parallel = resultParallel(choices, open);
  const influence = resultInfluence();
  const reading = h('p', { class: 'notice', role: 'status', hidden: true });
  const charts = h(
    'div',
    { class: 'stack' },
    h('div', { class: 'results-pair' }, plot.node, heat.node),
    parallel.node,
    influence.node,
  );
  const body = h('div', { class: 'stack', hidden: true }, best.node, listing.node, charts);
  const node = h('div', { class: 'stack results' }, reading, body);

  function draw() {
    frame = 0;
    if (signal.aborted || drawnVersion < 0) return;
    const began = performance.now();
    const found = (findings = find(store, drawnVersion));
    body.hidden = false;
    charts.hidden = !found.value || !found.sheet.hasResult.includes(1);
    best.update(found);
    listing.update(found);
    parallel.update(found);
    const took = performance.now() - began;
    clearTimeout(timer);
    charts.ariaBusy = 'true';
    timer = setTimeout(() => {
      if (signal.aborted) return;
      const resumed = performance.now();
      plot.update(found);
      heat.update(found);
      influence.update(found);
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
