// Owner and guest load over time. Guests lie on top of owners, in the room that those leave.

import { svg } from 'page/dom.js';
import { HOUR, clock, percent } from 'page/format.js';
import { area, axis, chart, clockAxis } from 'page/plot.js';

export const LOAD_MEANINGS = { owners: 'owner', guests: 'done' };

/** @param {HostLoad} load */
const withGuests = ({ owners, guests }) =>
  owners.map((busy, at) => (busy === null && !guests[at] ? null : Math.min(1, (busy ?? 0) + guests[at])));

/** @param {HostLoad} load */
export function sparkline(load) {
  /** @param {(number | null)[]} shares @param {string} name */
  const shape = (shares, name) =>
    svg('path', { class: name, d: `M0 1${shares.map((share) => `V${(1 - (share ?? 0)).toFixed(2)}h1`).join('')}V1z` });
  const box = {
    class: 'spark',
    viewBox: `0 0 ${load.owners.length} 1`,
    preserveAspectRatio: 'none',
    'aria-hidden': 'true',
  };
  return svg('svg', box, shape(withGuests(load), 'guests'), shape(load.owners, 'owners'));
}

export function loadChart() {
  /** @type {HostLoad | undefined} */
  let shown;
  /** @param {Plot} plot @param {number} at */
  function describe({ data: [times] }, at) {
    const busy = shown?.owners[at];
    return `${clock(times[at])}\nowners ${busy == null ? 'not watched' : percent(busy)}\nguests ${percent(shown?.guests[at] ?? 0)}`;
  }
  const { node, show } = chart(
    {
      height: 230,
      scales: { y: { range: [0, 1] } },
      axes: [clockAxis(), axis(percent, { incrs: [0.25] })],
      series: [
        {},
        { ...area('done', 'aa'), width: 0 },
        { ...area('surface', ''), width: 0 },
        { ...area('owner', '55'), width: 1.5 },
      ],
    },
    { describe },
  );

  /** @param {LoadList} list @param {HostLoad} load */
  function update({ at, start, step }, load) {
    shown = load;
    const times = load.owners.map((_, index) => at + start + (index + 0.5) * step);
    show(
      [times, withGuests(load), load.owners, load.owners],
      `Load of ${load.id} over ${Math.round(-start / HOUR)} hours`,
    );
  }

  return { node, update };
}
