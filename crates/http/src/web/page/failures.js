// Failed tasks, grouped by what went wrong.

import { h } from 'page/dom.js';
import { counted, figure } from 'page/format.js';
import { action, prose } from 'page/parts.js';

const TASKS_NAMED = 24;

/** The largest group comes first. @param {Trouble[]} failures @param {Source} source @param {(id: string) => unknown} open */
export function failureGroups(failures, source, open) {
  /** @type {Map<string, Trouble[]>} */
  const groups = new Map();
  for (const trouble of failures) {
    const { cause } = trouble;
    if (!groups.get(cause)?.push(trouble)) groups.set(cause, [trouble]);
  }
  return [...groups.values()]
    .sort((one, other) => other.length - one.length)
    .slice(0, 100)
    .map((group, rank) => {
      const [sample, hosts] = [group[0], [...new Set(group.map((trouble) => trouble.host))]];
      const where = hosts.length > 3 ? counted(hosts.length, 'host') : hosts.join(', ');
      const retry = () => source.steer?.('retry', { select: { tasks: group.map((trouble) => trouble.task) } });
      return h(
        'details',
        { class: 'cause', open: rank === 0 },
        h(
          'summary',
          {},
          h('b', {}, figure(group.length)),
          h(
            'span',
            {},
            h('strong', {}, prose(sample.reason ?? 'failed')),
            ` on ${where}`,
            h('code', { class: 'words' }, sample.error ?? ''),
          ),
        ),
        sample.stderr.includes('\n') && h('pre', { class: 'log' }, sample.stderr),
        h(
          'div',
          { class: 'chips' },
          group.slice(0, TASKS_NAMED).map((trouble) => action(trouble.label, () => open(trouble.task), 'chip')),
          group.length > TASKS_NAMED && h('small', {}, `and ${figure(group.length - TASKS_NAMED)} more`),
          source.steer && action(group.length > 1 ? `Retry these ${figure(group.length)}` : 'Retry it', retry),
        ),
      );
    });
}
