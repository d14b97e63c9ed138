// The list of sweeps.

import { ask } from 'page/api.js';
import { h, patch } from 'page/dom.js';
import { clock, counted, duration, roughly } from 'page/format.js';
import { isLate, stateBadges } from 'page/heading.js';
import { withHints } from 'page/hints.js';
import { action, card, countsInWords, empty, meter } from 'page/parts.js';

/** @param {string} name @param {string} value @param {string} detail */
const sweepFact = (name, value, detail) =>
  h('div', {}, h('small', {}, name), h('strong', {}, value), h('small', {}, detail));

/** @param {SweepStatus} status */
function sweepTimes({ at, submitted, ended, forecast, reason, no_forecast: lack }) {
  if (ended !== null) {
    return [sweepFact('Took', duration(ended - submitted), ''), sweepFact('Ended', clock(at + ended), '')];
  }
  if (!forecast) return h('small', { class: 'lack' }, withHints(reason ?? lack ?? '', true));
  const { p50, p90 } = forecast.seconds;
  if (forecast.caveat) {
    return [
      sweepFact('Likely (p50)', `about ${roughly(p50)}`, 'little is known'),
      sweepFact('Safely (p90)', `about ${roughly(p90)}`, ''),
    ];
  }
  return [
    sweepFact('Likely (p50)', clock(at + p50, p50), `in ${duration(p50)}`),
    sweepFact('Safely (p90)', clock(at + p90, p50), `in ${duration(p90)}`),
  ];
}

/** @param {SweepStatus} status */
const remarks = (status) =>
  status.remarks.flatMap((remark) => [
    ' · ',
    h('span', { class: `remark ${remark === status.verdict?.clause && isLate(status) ? 'late' : ''}` }, remark),
  ]);

/** @param {SweepStatus} status */
function sweepRow(status) {
  return h(
    'a',
    { class: 'sweep', href: `#/sweeps/${status.number}` },
    h(
      'div',
      {},
      h('strong', {}, status.name, stateBadges(status)),
      h('small', {}, `#${status.number} · ${counted(status.total, 'task')}`, remarks(status)),
    ),
    h('div', {}, meter(status), h('small', {}, countsInWords(status))),
    sweepTimes(status),
  );
}

/** @returns {View} */
export function sweepsView() {
  const node = h('div', { class: 'stack' });
  let most = 20;
  document.title = 'Sweeps · gleaner';

  async function refresh() {
    const sweeps = /** @type {{ sweeps: SweepStatus[] }} */ (await ask(`/sweeps?over=${most}`)).sweeps.toReversed();
    const [live, over] = [true, false].map((isLive) => sweeps.filter((sweep) => (sweep.ended === null) === isLive));
    const older = action('Show older', () => {
      most *= 3;
      return refresh();
    });
    const advice = [
      'Begin one with ',
      h('a', { href: '#/new' }, 'New sweep'),
      ', or run ',
      h('code', {}, 'gleaner submit sweep.xml'),
      '.',
    ];
    patch(
      node,
      h(
        'div',
        { class: 'heading' },
        h('h1', {}, 'Sweeps'),
        h('a', { class: 'button primary', href: '#/new' }, 'New sweep'),
      ),
      card(
        'Live',
        '',
        live.length ? live.map(sweepRow) : empty(over.length ? 'Nothing is running' : 'No sweeps yet', advice),
      ),
      over.length > 0 && card('Over', over.length === most && older, over.map(sweepRow)),
    );
    return live.length ? 1 : 3;
  }

  return { node, refresh };
}
