// The top of a sweep's view: its name, what can be done to it, and its main figures.

import { h } from 'page/dom.js';
import { clock, counted, dayOf, duration, figure, percent, roughly, sentence, timeOfDay } from 'page/format.js';
import { action, badge, countsInWords, meter, modal, prose, tile } from 'page/parts.js';

/** @param {SweepStatus} status @param {Source} source */
function sweepActions(status, { steer, saveReport }) {
  if (!steer) return [];
  const confirmCancel = () => {
    const cancel = action('Cancel the sweep', () => steer('cancel').then(() => dialog.close()), 'danger');
    const dialog = modal(
      `Cancel ${status.name}?`,
      h('p', {}, 'Running tasks are stopped. What is done stays, and Retry runs the rest.'),
      cancel,
    );
  };
  const isLive = status.ended === null && status.state !== 'stopping';
  const left = status.failed + status.cancelled + (status.ended === null ? 0 : status.waiting);
  return [
    isLive &&
      (status.state === 'paused'
        ? action('Resume', () => steer('resume'), 'primary')
        : action('Pause', () => steer('pause'))),
    isLive && action('Cancel', confirmCancel),
    left > 0 && action(`Retry ${counted(left, 'task')}`, () => steer('retry'), isLive ? '' : 'primary'),
    action('Save report', () => saveReport?.(status.name)),
  ];
}

/** @param {number} at @param {Quantiles} seconds @param {string | null} [caveat] Why little is known, if so. */
export const forecastTiles = (at, { p50, p90 }, caveat) =>
  caveat
    ? [
        tile('Likely done (p50)', `in about ${roughly(p50)}`, 'little is known'),
        tile('Safely done (p90)', `in about ${roughly(p90)}`, caveat),
      ]
    : [
        tile('Likely done by (p50)', clock(at + p50, p50), `in ${duration(p50)}`),
        tile('Safely done by (p90)', clock(at + p90, p50), `in ${duration(p90)}`),
      ];

/** @param {{ words: string }} chance */
const chanceInBrief = ({ words }) => (words === 'none' ? 'no chance' : words);

/** What the forecast's times do not show. @param {SweepStatus} status */
function troubleNotices({ chance, failing, hanging, hanging_count: count }) {
  const unlisted = count - hanging.length;
  const notices = [
    ...hanging.map(({ label, host, reason, command }) => [
      `${label} may hang on ${host}: ${reason}. `,
      h('code', {}, command),
      ' ends it.',
    ]),
    unlisted > 0 && `${figure(unlisted)} more may hang.`,
    chance?.reason
      ? `The chance of meeting the deadline is ${chance.words}, as ${chance.reason}.`
      : failing && `So far ${failing}.`,
  ];
  return notices.filter(Boolean).map((notice) => h('p', { class: 'notice error' }, notice));
}

/** @param {SweepStatus} status @param {Curve | null} curve */
function timeTiles(status, curve) {
  const { at, submitted, ended, deadline, forecast, chance, no_forecast: lack, state, hosts, running } = status;
  const took = (ended ?? 0) - submitted;
  const used = hosts.filter((host) => (ended === null ? host.running : host.done)).length;
  const hostTile = tile(
    'Hosts',
    `${figure(used)} of ${figure(hosts.length)}`,
    ended === null ? `running ${counted(running, 'task')}` : 'finished tasks',
  );
  if (ended === null) {
    const times = forecast
      ? forecastTiles(at, forecast.seconds, forecast.caveat)
      : [tile('Submitted', duration(took), 'ago'), tile('Forecast', 'None', lack ?? `it is ${state}`)];
    return [
      ...times,
      deadline !== null && chance
        ? tile('Meets its deadline', chanceInBrief(chance), clock(at + deadline, deadline))
        : hostTile,
    ];
  }
  const [p10, p50, p90] = [10, 50, 90].map((level) => duration(curve?.percentiles[level] ?? 0));
  return [
    tile('Took', duration(took), `until ${clock(at + ended, took)}`),
    curve
      ? tile('First forecast', p50, `80% within ${p10} to ${p90}`)
      : tile('First forecast', 'None', 'it ended before one was made'),
    deadline === null || (state !== 'done' && ended <= deadline)
      ? hostTile
      : tile('Deadline', ended <= deadline ? 'Met' : 'Missed', clock(at + deadline, took)),
  ];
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

/** @param {SweepStatus} status @param {Curve | null} curve @param {Source} source */
export function sweepHeading(status, curve, source) {
  const [began, finished] = [status.at + status.submitted, status.done + status.reused];
  return [
    h(
      'div',
      { class: 'heading' },
      h(
        'div',
        {},
        h('h1', {}, status.name, badge(status.state)),
        h('p', {}, [`Submitted ${dayOf(began)} ${timeOfDay(began)}`, ...terms(status), status.folder].join(' · ')),
      ),
      h('div', { class: 'controls' }, sweepActions(status, source)),
    ),
    h('p', { class: 'notice', hidden: !status.reason }, prose(sentence(status.reason ?? ''))),
    ...troubleNotices(status),
    h(
      'div',
      { class: 'tiles' },
      tile(
        `${figure(finished)} of ${counted(status.total, 'task')}`,
        percent(Math.floor((100 * finished) / status.total) / 100),
        [meter(status), countsInWords(status)],
      ),
      timeTiles(status, curve),
    ),
  ];
}
