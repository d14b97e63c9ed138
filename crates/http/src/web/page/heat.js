// Owners' load by weekday and hour, in the reader's time zone.

import { h } from 'page/dom.js';
import { MINUTE, percent } from 'page/format.js';
import { legend } from 'page/parts.js';

/** Every zone's hours begin at a multiple of this, so no step lies in two cells. */
export const HEAT_STEP = 15 * MINUTE;

const WEEKDAYS = ['Mon', 'Tue', 'Wed', 'Thu', 'Fri', 'Sat', 'Sun'];
const HOURS = Array.from({ length: 24 }, (_, hour) => `${hour}`.padStart(2, '0'));

/** Each is a sum over steps. @typedef {{ busy: number, watched: number, outage: number, known: number }} Sums */

/** @param {Sums} sums @param {string} when */
function cell({ busy, watched, outage, known }, when) {
  const facts = [watched && percent(busy / watched), outage && `outage for ${percent(outage / known)} of the time`];
  const words = `${when}: ${facts.filter(Boolean).join(', ') || 'not watched'}`;
  return h('td', {
    title: words,
    'aria-label': words,
    class: !known && 'unwatched',
    style: `--busy: ${percent(busy / watched || 0)}; --out: ${percent(outage / known || 0)}`,
  });
}

/** @param {LoadList} list @param {HostLoad} load */
export function heatMap({ at, start, step }, { owners, watched, outages }) {
  const cells = WEEKDAYS.map(() => HOURS.map(() => ({ busy: 0, watched: 0, outage: 0, known: 0 })));
  owners.forEach((busy, index) => {
    const date = new Date((at + start + (index + 0.5) * step) * 1000);
    const sums = cells[(date.getDay() + 6) % 7][date.getHours()];
    sums.busy += (busy ?? 0) * watched[index];
    sums.watched += watched[index];
    sums.outage += outages[index];
    // A host that is closed is still sampled.
    sums.known += Math.min(1, watched[index] + outages[index]);
  });
  return [
    h(
      'table',
      { class: 'heat' },
      h(
        'tr',
        {},
        h('th'),
        HOURS.filter((_, hour) => hour % 3 === 0).map((hour) => h('th', { colspan: 3 }, hour)),
      ),
      cells.map((hours, day) =>
        h(
          'tr',
          {},
          h('th', { scope: 'row' }, WEEKDAYS[day]),
          hours.map((sums, hour) => cell(sums, `${WEEKDAYS[day]} ${HOURS[hour]}:00`)),
        ),
      ),
    ),
    h(
      'div',
      { class: 'heat-key' },
      legend({ outage: 'outage', 'not watched': 'unwatched' }),
      h('small', { class: 'ramp' }, 'idle', h('i'), 'fully busy'),
    ),
  ];
}
