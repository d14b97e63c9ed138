// One task: its attempts, and what they printed.

import { h, patch } from 'page/dom.js';
import { bytes, clock, duration } from 'page/format.js';
import { action, badge, complaint, modal, prose, switcher, table } from 'page/parts.js';

/** As a shell would need it. @param {string} word */
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);

// eslint-disable-next-line no-control-regex -- A terminal's colours would show as litter.
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** @param {Source} source @param {number | string} which @param {number} origin When its sweep was submitted. */
export async function showTask(source, which, origin) {
  let task = await source.task(which);
  /** @type {'stdout' | 'stderr'} */
  let stream = task.state === 'failed' ? 'stderr' : 'stdout';
  /** @type {number | undefined} By default, the attempt that runs or that settled it. */
  let wanted;
  const [facts, deeds, log] = [h('div'), h('div', { class: 'controls' }), h('pre', { class: 'log', tabindex: 0 })];

  async function readLog() {
    const asked = [stream, wanted];
    const text = await source.log(task, stream, wanted).catch((error) => `${error}`);
    if (asked[0] !== stream || asked[1] !== wanted) return;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
    log.dataset.empty = text === null ? 'This report does not hold its output.' : 'It has printed nothing here.';
    patch(log, text?.replace(TERMINAL_CODES, ''));
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  /** @param {Attempt} attempt */
  const row = ({ number, host, outcome, copy, start, end, yielded, peak_memory: memory, reason, kept }) => [
    [
      badge(outcome),
      copy && ' copy',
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

  /** @param {string} text @param {string} verb @param {object} body */
  const deed = (text, verb, body) =>
    action(text, () => source.steer?.(verb, body).then(() => dialog.close()), 'primary');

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
          deed('Retry this task', 'retry', { select: { tasks: [task.id] } }),
        ['waiting', 'running'].includes(task.state) && deed('Cancel this task', 'cancel', { tasks: [task.id] }),
      ],
    );
    return readLog();
  }

  /** @type {Record<string, typeof stream>} */
  const streams = { stdout: 'stdout', stderr: 'stderr' };
  const tabs = switcher('Stream', streams, stream, (value) => {
    stream = value;
    readLog();
  });
  const dialog = modal(task.label, facts, h('header', {}, tabs, deeds), log);
  dialog.classList.add('task');
  await draw();

  const follow = async () => {
    while (dialog.open && source.steer && ['waiting', 'running'].includes(task.state)) {
      await new Promise((resume) => setTimeout(resume, 2000));
      task = await source.task(task.id);
      await draw();
    }
  };
  follow().catch((error) => patch(deeds, complaint(error)));
}
