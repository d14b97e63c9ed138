// The chance of being done against time, with a deadline that can be moved.

import { colour, h, patch } from 'page/dom.js';
import { clamp, clock, firstWhere, odds, percent } from 'page/format.js';
import { area, axis, chart, clockAxis, flag, trace } from 'page/plot.js';

const SLIDER_STEPS = 200;

/** @param {number[]} ends The times of p0 to p100. @param {number} moment */
function chanceBy(ends, moment) {
  const next = firstWhere(ends, (end) => end > moment);
  if (next === 0 || next > 100) return next && 1;
  return (next - 1 + (moment - ends[next - 1]) / (ends[next] - ends[next - 1])) / 100;
}

/** @param {number} share Of the forecast that lies before the sweep's end. */
function hindsight(share) {
  if (share < 0.01) return 'It ended sooner than its first forecast allowed for.';
  if (share > 0.99) return 'It ended later than its first forecast allowed for.';
  return `It ended at p${Math.round(100 * share)} of its first forecast.`;
}

/** What the sweep's status says, which the chart repeats so that no figure has two values.
 * @typedef {{ at: number, seconds: Quantiles, verdict?: string }} Stated */

export function chanceChart() {
  /** @type {{ ends: number[], scale: number, deadline: number | null, ended: number | null }} */
  let shown = { ends: [], scale: 0, deadline: null, ended: null };
  /** @type {number | null} Where the user has put the deadline. */
  let moved = null;
  /** Tasks fail or hang, so the curve is not of success. */
  let isTroubled = false;
  /** @type {Stated | null} */
  let stated = null;
  let [first, last] = [0, 1];
  /** @param {'p50' | 'p90'} level */
  const timeOf = (level) => (stated ? stated.at + stated.seconds[level] : shown.ends[+level.slice(1)]);
  const aim = () => moved ?? shown.deadline ?? timeOf('p90');

  /** @param {Plot} plot */
  function overlay(plot) {
    if (!shown.ends.length) return;
    const [moment, { ctx }] = [clamp(aim(), first, last), plot];
    if (shown.ended !== null) flag(plot, shown.ended, 'ended', 'done', true);
    if (shown.ended !== null && shown.deadline === null) return;
    const word = (moved ?? shown.deadline) === null ? 'p90' : 'deadline';
    flag(plot, moment, moment === aim() ? word : aim() > last ? `${word} →` : `← ${word}`, 'failed');
    if (shown.ended !== null) return;
    trace(plot, []);
    const [x, y] = [plot.valToPos(moment, 'x', true), plot.valToPos(chanceBy(shown.ends, moment), 'y', true)];
    ctx.arc(x, y, 4.5 * devicePixelRatio, 0, 2 * Math.PI);
    ctx.fillStyle = colour('failed');
    ctx.fill();
  }

  const {
    node: picture,
    plot,
    show,
  } = chart(
    {
      height: 210,
      scales: { x: { range: () => [first, last] }, y: { range: [0, 1] } },
      axes: [clockAxis(), axis(percent, { incrs: [0.25, 0.5] })],
      series: [{}, area('running')],
      cursor: { x: false, y: false, drag: { x: false, y: false }, points: { show: false } },
    },
    { overlay },
  );
  /** @returns {void} */
  const oninput = () => move(first + ((last - first) * slider.valueAsNumber) / SLIDER_STEPS);
  const slider = h('input', { type: 'range', max: SLIDER_STEPS, 'aria-label': 'Try a deadline', oninput });
  const verdict = h('p', { class: 'verdict' });

  plot.over.onpointerdown = plot.over.onpointermove = (event) => {
    if (event.buttons !== 1 || shown.ended !== null) return;
    plot.over.setPointerCapture(event.pointerId);
    move(clamp(plot.posToVal(event.clientX - plot.over.getBoundingClientRect().left, 'x'), first, last));
  };

  /** @param {number | null} moment */
  function move(moment) {
    moved = moment;
    const chance = (moved ?? shown.deadline) === null ? '90%' : odds(chanceBy(shown.ends, aim()));
    const time = clock(aim(), shown.scale);
    slider.valueAsNumber = Math.round((SLIDER_STEPS * (aim() - first)) / (last - first));
    const reset = h('button', { type: 'button', class: 'link', onclick: () => move(null) }, 'Reset');
    const claim = isTroubled ? `ending by ${time}, not counting what fails or hangs` : `being done by ${time}`;
    const ofDeadline = moved === null && shown.deadline !== null && stated?.verdict;
    if (shown.ended !== null) patch(verdict, hindsight(chanceBy(shown.ends, shown.ended)));
    else if (ofDeadline) patch(verdict, h('strong', {}, ofDeadline[0].toUpperCase() + ofDeadline.slice(1)));
    else patch(verdict, h('strong', {}, chance), ` chance of ${claim} `, moved !== null && reset);
    slider.ariaValueText = ofDeadline || `${chance} by ${time}`;
    plot.redraw(false);
  }

  /**
   * The curve counts from `origin`. The other moments are Unix seconds.
   * @param {Curve} curve @param {number} origin @param {number | null} deadline @param {number | null} ended
   * @param {boolean} hasTroubles @param {Stated | null} ofStatus
   */
  function update(curve, origin, deadline, ended, hasTroubles, ofStatus = null) {
    isTroubled = hasTroubles;
    stated = ofStatus;
    slider.hidden = ended !== null;
    plot.over.classList.toggle('draggable', ended === null);
    if (ended !== null) moved = null;
    const ends = curve.percentiles.map((end) => origin + end);
    shown = { ends, scale: stated?.seconds.p50 ?? curve.percentiles[50] - curve.made, deadline, ended };
    const spread = Math.max(ends[99] - ends[0], shown.scale / 20, 1);
    const near = [deadline, moved].flatMap((at) => (at !== null && Math.abs(at - ends[50]) < 3 * spread ? at : []));
    const held = [ends[0], ends[99], ended ?? ends[0], ...near];
    // The scale holds still while the user is trying a deadline.
    if (moved === null || ends[1] < first || ends[99] > last) {
      [first, last] = [Math.min(...held) - spread / 10, Math.max(...held) + spread / 10];
    }
    const times = [first, ...ends, Math.max(last, ends[100])];
    const summary = `Half the chance is by ${clock(timeOf('p50'), shown.scale)}, and 90% by ${clock(timeOf('p90'), shown.scale)}`;
    show([times, times.map((_, index) => clamp(index - 1, 0, 100) / 100)], summary);
    move(moved);
  }

  return { node: h('div', { class: 'chance' }, picture, slider, verdict), update };
}
