// Owner and guest load over time. Guests lie on top of owners, in the room that those leave. Outages hang from the top,
// and time of which nothing is known is hatched.

import { colour, h, svg } from 'page/dom.js';
import { clock, percent } from 'page/format.js';
import { axis, chart, clockAxis } from 'page/plot.js';

export const LOAD_MEANINGS = { owners: 'owner', guests: 'done', outage: 'outage', 'not watched': 'unwatched' };

/** @param {HostLoad} load @param {number} at */
const isKnown = ({ owners, guests, outages }, at) => owners[at] !== null || guests[at] > 0 || outages[at] > 0;

/** @param {HostLoad} load */
export const hasRecords = (load) => load.owners.some((_, at) => isKnown(load, at));

/** From the back to the front, each with its colour and its extent at a step. @param {HostLoad} load */
const layers = (load) =>
  /** @type {[string, (at: number) => number[]][]} */ ([
    ['outage', (at) => [1 - load.outages[at], 1]],
    ['done', (at) => [0, load.guests[at] && Math.min(1, (load.owners[at] ?? 0) + load.guests[at])]],
    // An idle host has a thin line, which an unknown one lacks.
    ['owner', (at) => [0, load.owners[at] === null ? 0 : Math.max(load.owners[at] ?? 0, 0.008)]],
  ]);

/** @param {HostLoad} load */
export function sparkline(load) {
  /** @param {[string, (at: number) => number[]]} layer */
  function shape([name, extent]) {
    const steps = load.owners.map((_, at) => [at, ...extent(at)]).filter(([, low, high]) => high > low);
    const d = steps.map(
      ([at, low, high]) => `M${at} ${(1 - low).toFixed(3)}V${(1 - high).toFixed(3)}h1V${(1 - low).toFixed(3)}z`,
    );
    return svg('path', { style: `fill: var(--${name})`, d: d.join('') });
  }
  const box = {
    class: 'spark unwatched',
    viewBox: `0 0 ${load.owners.length} 1`,
    preserveAspectRatio: 'none',
    'shape-rendering': 'crispEdges',
    'aria-hidden': 'true',
  };
  return svg('svg', box, shape(['sunken', (at) => [0, Number(isKnown(load, at))]]), layers(load).map(shape));
}

/** @param {CanvasRenderingContext2D} context */
function hatching(context) {
  const size = Math.round(6 * devicePixelRatio);
  const tile = h('canvas', { width: size, height: size });
  const pen = /** @type {CanvasRenderingContext2D} */ (tile.getContext('2d'));
  Object.assign(pen, { strokeStyle: colour('unwatched'), lineWidth: devicePixelRatio });
  pen.stroke(new Path2D(`M0 ${size}L${size} 0`));
  return /** @type {CanvasPattern} */ (context.createPattern(tile, 'repeat'));
}

export function loadChart() {
  /** @type {HostLoad | undefined} */
  let shown;
  let [first, last] = [0, 1];

  /** @param {Plot} plot @param {number} at */
  function describe({ data: [times] }, at) {
    if (!shown || !isKnown(shown, at)) return `${clock(times[at])}\nnot watched`;
    const busy = shown.owners[at];
    const outage = shown.outages[at] ? `\noutage for ${percent(shown.outages[at])} of the time` : '';
    return `${clock(times[at])}\nowners ${busy === null ? 'not watched' : percent(busy)}\nguests ${percent(shown.guests[at])}${outage}`;
  }

  /** A line would not show a step that stands alone between gaps. @param {Plot} plot */
  function overlay({ ctx, bbox }) {
    if (!shown) return;
    const load = shown;
    const edge = (/** @type {number} */ at) => Math.round(bbox.left + (bbox.width * at) / load.owners.length);
    /** @param {string | CanvasPattern} fill @param {(at: number) => number[]} extent */
    const paint = (fill, extent) => {
      ctx.fillStyle = fill;
      for (const at of load.owners.keys()) {
        const [low, high] = extent(at);
        ctx.fillRect(
          edge(at),
          bbox.top + bbox.height * (1 - high),
          edge(at + 1) - edge(at),
          bbox.height * (high - low),
        );
      }
    };
    paint(hatching(ctx), (at) => [0, Number(!isKnown(load, at))]);
    for (const [name, extent] of layers(load)) paint(colour(name), extent);
  }

  const { node, show } = chart(
    {
      height: 230,
      // There is room for a date that falls on the right edge.
      padding: [18, 36, 0, 0],
      scales: { x: { range: () => [first, last] }, y: { range: [0, 1] } },
      axes: [clockAxis(), axis(percent, { incrs: [0.25] })],
      series: [{}, { paths: () => null, points: { show: false } }],
    },
    { overlay, describe },
  );

  /** @param {LoadList} list @param {HostLoad} load */
  function update({ at, start, step }, load) {
    shown = load;
    [first, last] = [at + start, at + start + step * load.owners.length];
    const times = load.owners.map((_, index) => first + (index + 0.5) * step);
    const share = (/** @type {number[]} */ shares) =>
      percent(shares.reduce((sum, one) => sum + one, 0) / shares.length);
    const cover = `watched for ${share(load.watched)} of the time, with outages in ${share(load.outages)}`;
    show([times, load.guests], `Load of ${load.id} from ${clock(first)} to ${clock(last)}: ${cover}`);
  }

  return { node, update };
}
