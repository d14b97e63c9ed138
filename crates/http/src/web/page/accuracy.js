// How past forecasts fared.

import { h } from 'page/dom.js';
import { clamp, clock, counted, duration, figure, percent } from 'page/format.js';
import { empty, table } from 'page/parts.js';

/** From half of p50 to twice it, by logarithm. @param {PastForecast} forecast @param {number} elapsed */
function interval({ p10, p50, p90 }, elapsed) {
  const [from, to, outcome] = [p10, p90, elapsed].map((time) => clamp(50 + 50 * Math.log2(time / p50), 0, 100));
  const isHeld = p10 <= elapsed && elapsed <= p90;
  return h(
    'div',
    { class: 'interval', role: 'img', 'aria-label': isHeld ? 'within the interval' : 'outside the interval' },
    h('i', { style: `left: ${from}%; width: ${to - from}%` }),
    h('b', { 'data-state': isHeld ? 'done' : 'failed', style: `left: ${outcome}%` }),
  );
}

/** Sweeps' first forecasts, beside what they took. @param {LoadList} list */
export function pastForecasts({ at, forecasts }) {
  const finished = forecasts.flatMap(({ elapsed, ...rest }) => (elapsed === null ? [] : { ...rest, elapsed }));
  if (!finished.length) return empty('Nothing to judge yet', 'A sweep appears here when all its tasks have succeeded.');
  const held = finished.filter(({ p10, p90, elapsed }) => p10 <= elapsed && elapsed <= p90).length;
  const errors = finished.map(({ p50, elapsed }) => Math.abs(p50 / elapsed - 1)).sort((one, other) => one - other);
  return [
    h(
      'p',
      {},
      `Of ${counted(finished.length, 'finished sweep')}, ${held} ended between p10 and p90; 80% should. `,
      `The median error of p50 is ${percent(errors[errors.length >> 1])}. `,
      'A sweep counts only if all its tasks had succeeded when it first ended.',
    ),
    table(
      ['Began?', 'Command', '>Tasks?', '>p50', '>Took', 'Outcome against p10 to p90'],
      finished
        .slice(-10)
        .reverse()
        .map((one) => [
          clock(at + one.began),
          h('code', { class: 'whole' }, one.command),
          figure(one.tasks),
          duration(one.p50),
          duration(one.elapsed),
          interval(one, one.elapsed),
        ]),
    ),
  ];
}

/** Forecasts that one host's history would have given. @param {Backtest} backtest */
export function backtestScores({ single }) {
  if (!single) return empty('Too little history', 'It takes some hours without a gap to judge a forecast.');
  return [
    table(
      ['Task length', '>Forecasts', '>In p10 to p90', '>Median error'],
      single.auto.by_work.map((score) => [
        duration(score.work),
        figure(score.cases),
        percent(score.coverage),
        percent(score.median_error),
      ]),
    ),
    h('small', {}, 'Each forecast saw only its own past. An honest interval holds 80% of outcomes.'),
  ];
}
