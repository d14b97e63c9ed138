// The top of a sweep's view: its name, what can be done to it, and its main figures. The service says what
// state it is in and what that means, and none of that is worked out here.

import { h } from 'page/dom.js';
import {
  capitalized,
  clock,
  counted,
  dayOf,
  duration,
  figure,
  percent,
  roughly,
  sentence,
  timeOfDay,
} from 'page/format.js';
import { withHints } from 'page/hints.js';
import { action, badge, countsInWords, meter, modal, partlyDone, prose, tile } from 'page/parts.js';
import { retry } from 'page/retry.js';
import { taskLink } from 'page/why.js';

/** @param {SweepStatus} status @param {Source} source */
function sweepActions(status, source) {
  const { steer, saveReport } = source;
  if (!steer) return [];
  const confirmCancel = () => {
    const cancel = action('Cancel the sweep', () => steer('cancel').then(() => dialog.close()), 'danger');
    const dialog = modal(
      `Cancel ${status.name}?`,
      h('p', {}, 'Running tasks are stopped. What is done stays, and Retry runs the rest.'),
      cancel,
    );
  };
  const { offers } = status;
  const retryText =
    (offers.retry > 0 && `Retry ${counted(offers.retry, 'task')}`) ||
    (offers.parked > 0 && 'Retry putting outputs in place') ||
    (offers.outdated > 0 && `Retry ${counted(offers.outdated, 'outdated task')}`);
  return [
    offers.pause && action('Pause', () => steer('pause')),
    offers.resume && action('Resume', () => steer('resume'), 'primary'),
    offers.cancel && action('Cancel', confirmCancel),
    retryText && action(retryText, () => retry(source), offers.cancel ? '' : 'primary'),
    offers.stopped && action('Retry without stopping', () => retry(source, undefined, { max_fails: 0 })),
    action('Save report', () => saveReport?.(status.name)),
  ];
}

/** @param {number} at @param {Quantiles} seconds @param {string | null} [caveat] Why little is known, if so. */
export const forecastTiles = (at, { p50, p90 }, caveat) =>
  caveat
    ? [
        tile('Likely done (p50)', `in about ${roughly(p50)}`, 'little is known'),
        tile('Safely done (p90)', `in about ${roughly(p90)}`, prose(caveat)),
      ]
    : [
        tile('Likely done by (p50)', clock(at + p50, p50), `in ${duration(p50)}`),
        tile('Safely done by (p90)', clock(at + p90, p50), `in ${duration(p90)}`),
      ];

/** @param {SweepStatus} status */
export const stateBadges = ({ state, pilot }) => [badge(state), pilot && badge('pilot')];

/** Whether its deadline has been missed, or will be. @param {SweepStatus} status */
export const isLate = ({ verdict }) => ['lost', 'overdue', 'missed'].includes(verdict?.outcome ?? '');

/** @param {SweepStatus} status @param {Source} source */
function notices(status, source) {
  const { reason, verdict, chance, hanging, failing } = status;
  /** @param {string} text @param {string} tone */
  function notice(text, tone) {
    const task = hanging.find(({ label }) => text.startsWith(`${label} may hang`));
    const link = task && taskLink({ id: task.task, label: task.label });
    const words = withHints(text.slice(task?.label.length), Boolean(source.steer));
    return h('p', { class: `notice ${tone}` }, link, words);
  }
  // The deadline's tile says all that there is to say of one that is met, or whose chance has no special reason.
  const explainsVerdict = verdict && verdict.outcome !== 'met' && (verdict.outcome !== 'open' || chance?.reason);
  return [
    reason &&
      notice(
        sentence(
          reason,
          status.hosts.map((host) => host.id),
        ),
        '',
      ),
    ...status.notices.map((text) => notice(text, failing || hanging.length ? 'error' : 'calm')),
    explainsVerdict && notice(verdict.sentence, isLate(status) ? 'error' : 'calm'),
  ];
}

/** @param {SweepStatus} status */
function timeTiles({ at, submitted, ended, forecast, first_forecast: first, no_forecast: lack, state }) {
  const took = (ended ?? 0) - submitted;
  if (forecast) return forecastTiles(at, forecast.seconds, forecast.caveat);
  if (ended === null) {
    return [tile('Submitted', duration(took), 'ago'), tile('Forecast', 'None', lack ?? `it is ${state}`)];
  }
  return [
    tile('Took', duration(took), `until ${clock(at + ended, took)}`),
    first && tile('First forecast', duration(first.p50), `80% within ${duration(first.p10)} to ${duration(first.p90)}`),
  ];
}

/** @param {SweepStatus} status */
function hostTile({ hosts, ended, running }) {
  if (!hosts.length) return null;
  const used = hosts.filter((host) => (ended === null ? host.running : host.done || host.records)).length;
  const doing = ended === null ? `running ${counted(running, 'task')}` : 'finished tasks';
  return tile('Hosts', `${figure(used)} of ${figure(hosts.length)}`, doing);
}

/** @param {SweepStatus} status */
function deadlineTile(status) {
  const { at, deadline, verdict } = status;
  if (deadline === null || !verdict) return null;
  const name = verdict.outcome === 'open' ? 'Chance for the deadline' : 'Deadline';
  const node = tile(name, capitalized(verdict.word), clock(at + deadline, Math.abs(deadline)));
  node.classList.add('deadline');
  node.classList.toggle('late', isLate(status));
  return node;
}

/** Its policy, and what is not usual about its claim on hosts. @param {SweepStatus} status */
const terms = ({ policy, sharing: { priority, share, limit, account, urgent } }) =>
  [
    `policy ${policy}`,
    urgent !== 'no' && 'urgent',
    priority !== 0 && `priority ${priority}`,
    share !== 1 && `share ${share}`,
    limit && `at most ${counted(limit, 'slot')}`,
    account && `account ${account}`,
  ].filter(Boolean);

/** @param {SweepStatus} status @param {Source} source */
export function sweepHeading(status, source) {
  const [began, finished] = [status.at + status.submitted, status.done + status.reused];
  const toRun = status.total - status.skipped;
  const figures = [...timeTiles(status), deadlineTile(status), hostTile(status)].filter(Boolean);
  return [
    h(
      'div',
      { class: 'heading' },
      h(
        'div',
        {},
        h('h1', {}, status.name, stateBadges(status)),
        h('p', {}, [`Submitted ${dayOf(began)} ${timeOfDay(began)}`, ...terms(status), status.folder].join(' · ')),
      ),
      h('div', { class: 'controls' }, sweepActions(status, source)),
    ),
    ...notices(status, source),
    h(
      'div',
      { class: 'tiles' },
      tile(
        `${figure(finished)} of ${counted(toRun, 'task')}${status.unknown ? ' so far' : ''}`,
        percent(toRun ? Math.floor((100 * (finished + partlyDone(status))) / toRun) / 100 : 1),
        [meter(status), countsInWords(status)],
      ),
      figures.slice(0, 3),
    ),
  ];
}
