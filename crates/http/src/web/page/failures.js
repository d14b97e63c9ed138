// Failed tasks, grouped by what went wrong.

import { h, patch } from 'page/dom.js';
import { counted, figure } from 'page/format.js';
import { plain } from 'page/labels.js';
import { action, prose } from 'page/parts.js';
import { retry } from 'page/retry.js';

const CAUSES_AT_ONCE = 50;
const TASKS_AT_FIRST = 24;
const TASKS_AT_ONCE = 500;
/** More different ones than this are counted, and not named. */
const MOST_NAMED = 3;

/** The largest comes first. @param {Trouble[]} failures */
const byCause = (failures) =>
  [...Map.groupBy(failures, (trouble) => trouble.cause ?? `${trouble.reason}`)].sort(
    ([, one], [, other]) => other.length - one.length,
  );

/** @param {string[]} values @param {string} noun */
function namedOrCounted(values, noun) {
  const distinct = [...new Set(values)];
  return distinct.length > MOST_NAMED ? counted(distinct.length, noun) : distinct.join(', ');
}

/** @param {Source} source @param {(id: string) => unknown} open */
export function failureList(source, open) {
  const node = h('div');
  /** @type {[string, Trouble[]][]} */
  let groups = [];
  let causesShown = CAUSES_AT_ONCE;
  /** @type {Map<string, number>} For causes of which the user has asked to see more tasks. */
  const tasksShown = new Map();

  /** @param {string} text @param {() => unknown} extend */
  function more(text, extend) {
    const onclick = () => {
      extend();
      draw();
    };
    return h('button', { type: 'button', class: 'link', onclick }, text);
  }

  /** @param {[string, Trouble[]]} entry @param {number} rank */
  function group([cause, troubles], rank) {
    const [sample] = troubles;
    const shown = tasksShown.get(cause) ?? TASKS_AT_FIRST;
    const hidden = troubles.length - shown;
    // One cause can show with other values in each task, and even with other exit codes.
    const reasons = troubles.map((trouble) => plain(trouble.reason ?? 'failed'));
    const reason =
      new Set(reasons).size > MOST_NAMED ? `${reasons[0]}, or the like` : namedOrCounted(reasons, 'reason');
    const hosts = namedOrCounted(
      troubles.map((trouble) => trouble.host),
      'host',
    );
    const errorsDiffer = troubles.some((trouble) => trouble.error !== sample.error);
    const retryAll = () => retry(source, { tasks: troubles.map((trouble) => trouble.task) });
    return h(
      'details',
      { class: 'cause', open: rank === 0 },
      h(
        'summary',
        {},
        h('b', {}, figure(troubles.length)),
        h(
          'span',
          {},
          h('strong', {}, prose(reason)),
          ` on ${hosts}${errorsDiffer ? ', with errors such as' : ''}`,
          h('code', { class: 'error-line' }, plain(sample.error ?? '')),
        ),
      ),
      sample.stderr.includes('\n') && [
        h('p', {}, h('small', {}, `The last lines of ${sample.label}`)),
        h('pre', { class: 'log' }, plain(sample.stderr)),
      ],
      h(
        'div',
        { class: 'chips' },
        troubles.slice(0, shown).map((trouble) => action(trouble.label, () => open(trouble.task), 'chip')),
        hidden > 0 &&
          more(`Show ${hidden > TASKS_AT_ONCE ? `${TASKS_AT_ONCE} of ` : ''}the other ${figure(hidden)}`, () =>
            tasksShown.set(cause, shown + TASKS_AT_ONCE),
          ),
        source.steer && action(troubles.length > 1 ? `Retry these ${figure(troubles.length)}` : 'Retry it', retryAll),
      ),
    );
  }

  function draw() {
    const hidden = groups.length - causesShown;
    patch(
      node,
      groups.slice(0, causesShown).map(group),
      hidden > 0 && more(`Show more of the other ${counted(hidden, 'cause')}`, () => (causesShown += CAUSES_AT_ONCE)),
    );
  }

  /** @param {Trouble[]} failures */
  function update(failures) {
    groups = byCause(failures);
    draw();
  }

  return { node, update };
}
