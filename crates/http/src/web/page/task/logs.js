// What a task has printed.

import { h, patch } from 'page/dom.js';
import { plain } from 'page/labels.js';
import { complaint, switcher } from 'page/parts.js';

/** As a terminal would leave it: a progress bar that returns to the start of its line is there once. @param {string} text */
const asOnScreen = (text) =>
  plain(text)
    .split('\n')
    .map((line) => line.split('\r').findLast(Boolean) ?? '')
    .join('\n');

/** @param {Source} source @param {Task} first The task as it was when it was opened. */
export function taskLogs(source, first) {
  /** @type {'stdout' | 'stderr'} */
  let stream = first.state === 'failed' ? 'stderr' : 'stdout';
  let task = first;
  /** @type {number | undefined} By default, the attempt that runs or that settled the task. */
  let attempt;
  let readings = 0;
  const log = h('pre', { class: 'log', tabindex: 0 });

  async function read() {
    const reading = ++readings;
    const text = await source.log(task, stream, attempt).catch((error) => /** @type {Error} */ (error));
    if (reading !== readings) return;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
    log.dataset.empty = text === null ? 'This report does not hold its output.' : 'It has printed nothing here.';
    patch(log, text instanceof Error ? complaint(text) : asOnScreen(text ?? ''));
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  /** @type {Record<string, typeof stream>} */
  const streams = { stdout: 'stdout', stderr: 'stderr' };
  const tabs = switcher('Stream', streams, stream, (chosen) => {
    stream = chosen;
    read();
  });

  /** @param {Task} fresh @param {number | undefined} wanted An attempt's number. */
  function update(fresh, wanted) {
    task = fresh;
    attempt = wanted;
    return read();
  }

  return { node: h('section', {}, h('header', {}, h('h3', {}, 'Logs'), tabs), log), update };
}
