// One task, as a page of its own or in a dialog: its attempts, what they printed, and its result.

import { addressOf, presentPlace } from 'page/address.js';
import { h, patch } from 'page/dom.js';
import { bytes, clock, duration } from 'page/format.js';
import { action, badge, card, complaint, modal, prose, table } from 'page/parts.js';
import { retry } from 'page/retry.js';
import { taskLogs } from 'page/task/logs.js';
import { outputsOf } from 'page/task/outputs.js';
import { provenanceOf, valuesOf } from 'page/task/result.js';
import { reasonsOf } from 'page/why.js';

/** A task in another state does not change unless its sweep is retried. */
const OPEN_STATES = ['waiting', 'running'];
const FOLLOW_MS = 2000;

/** As a shell would need it. @param {string} word */
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);

/**
 * @param {Source} source @param {Task} first @param {number} origin When its sweep was submitted.
 * @param {() => void} steered Called once the task has been retried or cancelled.
 */
function taskView(source, first, origin, steered) {
  let task = first;
  /** @type {number | undefined} The attempt whose log the user has asked for. */
  let wanted;
  /** What the task was when its result was drawn. */
  let resultOf = '';
  const facts = h('div');
  const reasons = h('div');
  const deeds = h('div', { class: 'controls' });
  const values = h('div');
  const files = h('div');
  const provenance = h('div');
  const logs = taskLogs(source, task);

  /** @param {Attempt} attempt */
  const row = ({ number, host, outcome, copy, start, end, yielded, peak_memory: memory, reason, kept, chunk }) => [
    [
      badge(outcome),
      copy && ' copy',
      chunk && !reason?.includes(chunk) && h('small', {}, chunk),
      reason && h('small', {}, prose(reason)),
      kept && h('small', { class: 'wide' }, `kept in ${kept}`),
    ],
    host,
    clock(origin + start, 0),
    end === null ? '' : duration(end - start),
    yielded ? duration(yielded) : '–',
    memory ? bytes(memory) : '–',
    source.steer &&
      task.attempts.length > 1 &&
      h(
        'button',
        {
          type: 'button',
          class: 'link',
          'aria-pressed': `${number === wanted}`,
          onclick: () => {
            wanted = number;
            draw();
          },
        },
        'Log',
      ),
  ];

  /** @param {string} text @param {() => Promise<void> | undefined} work */
  const deed = (text, work) => action(text, () => work()?.then(steered), 'primary');

  function draw() {
    const headings = ['Attempt', 'Host', 'Began?', '>Took', '>Yielded?', '>Memory?', ''];
    patch(
      facts,
      h('p', { class: 'command' }, badge(task.state), h('code', {}, task.argv.map(quoted).join(' '))),
      task.attempts.length > 0 && table(headings, task.attempts.map(row)),
    );
    patch(
      deeds,
      source.steer && [
        ['failed', 'cancelled'].includes(task.state) &&
          deed('Retry this task', () => retry(source, { tasks: [task.id] })),
        OPEN_STATES.includes(task.state) &&
          deed('Cancel this task', () => source.steer?.('cancel', { tasks: [task.id] })),
      ],
    );
    return logs.update(task, wanted);
  }

  /** A task that has succeeded needs no reason beside its attempts. */
  async function drawReasons() {
    patch(reasons, task.state !== 'done' && (await reasonsOf(source, task.id)));
  }

  /** Files that the user has opened stay open for as long as the result is the same. */
  async function drawResult() {
    const present = JSON.stringify([task.label, task.state, task.attempts.map(({ number }) => number)]);
    if (resultOf === present) return;
    const detail = await source.results.detail(task);
    resultOf = present;
    patch(values, detail && valuesOf(detail));
    files.replaceChildren((detail && outputsOf(source.results, task, detail)) ?? '');
    const isLeftOut = !detail && ['done', 'reused'].includes(task.state);
    patch(
      provenance,
      detail && provenanceOf(detail),
      isLeftOut && h('small', {}, 'This report does not hold its provenance or its files.'),
    );
  }

  /** @param {Task} fresh */
  async function update(fresh) {
    task = fresh;
    await Promise.all([draw(), drawReasons(), drawResult()]);
  }

  return {
    node: h('div', { class: 'task-view' }, facts, reasons, deeds, values, files, logs.node, provenance),
    update,
  };
}

/** @param {Source} source @param {number | string} which @param {number} origin When its sweep was submitted. */
export async function showTask(source, which, origin) {
  let task = await source.task(which);
  const view = taskView(source, task, origin, () => dialog.close());
  const { sweep } = presentPlace();
  const title = sweep ? h('a', { href: addressOf(sweep, ['task', task.id]) }, task.label) : task.label;
  const trouble = h('p', { role: 'alert' });
  const dialog = modal(title, view.node, trouble);
  dialog.classList.add('task');

  async function follow() {
    await view.update(task);
    while (source.steer && OPEN_STATES.includes(task.state)) {
      await new Promise((resume) => setTimeout(resume, FOLLOW_MS));
      if (!dialog.open) return;
      task = await source.task(task.id);
      await view.update(task);
    }
  }
  follow().catch((error) => patch(trouble, complaint(error)));
}

/** The page at `#/sweeps/SWEEP/task/ID`. @param {Source} source @param {Place} place @returns {Panel} */
export function taskPanel(source, place) {
  const title = h('span');
  const body = h('div');
  const node = card('', '', body);
  node.querySelector('h2')?.append(title);
  /** @type {ReturnType<typeof taskView> | undefined} */
  let view;
  /** The task as it was last drawn. */
  let drawn = '';

  /** @param {SweepStatus} status */
  async function refresh(status) {
    const task = await source.task(place.path.join('/'));
    if (!view) {
      view = taskView(source, task, status.at + status.submitted, () => {});
      body.append(view.node);
    }
    patch(title, task.label);
    if (OPEN_STATES.includes(task.state) || drawn !== JSON.stringify(task)) await view.update(task);
    drawn = JSON.stringify(task);
  }

  return { node, refresh };
}
