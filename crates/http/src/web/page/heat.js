// Owners' load by weekday and hour, in the reader's time zone.

import { h } from 'page/dom.js';
import { percent } from 'page/format.js';

const WEEKDAYS = ['Mon', 'Tue', 'Wed', 'Thu', 'Fri', 'Sat', 'Sun'];
const HOURS = Array.from({ length: 24 }, (_, hour) => `${hour}`.padStart(2, '0'));

/** @param {LoadList} list @param {HostLoad} load */
export function heatMap({ at, start, step }, load) {
  const cells = WEEKDAYS.map(() => HOURS.map(() => /** @type {number[]} */ ([])));
  load.owners.forEach((busy, index) => {
    const date = new Date((at + start + (index + 0.5) * step) * 1000);
    if (busy !== null) cells[(date.getDay() + 6) % 7][date.getHours()].push(busy);
  });
  /** @param {number[]} shares @param {string} when */
  function cell(shares, when) {
    const mean = shares.reduce((sum, share) => sum + share, 0) / shares.length;
    const words = `${when}: ${shares.length ? percent(mean) : 'not watched'}`;
    return h('td', {
      title: words,
      'aria-label': words,
      class: !shares.length && 'unknown',
      style: `--busy: ${percent(mean || 0)}`,
    });
  }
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
          hours.map((shares, hour) => cell(shares, `${WEEKDAYS[day]} ${HOURS[hour]}:00`)),
        ),
      ),
    ),
    h('small', { class: 'ramp' }, 'idle', h('i'), 'fully busy'),
  ];
}
