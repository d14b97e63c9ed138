// Tasks done so far, those that failed above them, and the forecast fanning out ahead.

import { colour } from 'page/dom.js';
import { clock, counted, figure, firstWhere } from 'page/format.js';
import { partlyDone } from 'page/parts.js';
import { area, axis, chart, clockAxis, dash, fitted, flag, trace } from 'page/plot.js';

const PROGRESS_POINTS = 400;
/** Pairs of percentiles, each shaded over the one before. */
const FANS = [
  [1, 99],
  [10, 90],
  [25, 75],
];

/** @param {PlotData} data The times, the tasks that are done or have failed, and those that are done. @param {number} at */
function inWords(data, at) {
  const done = data[2][at] ?? 0;
  const failed = (data[1][at] ?? done) - done;
  const inTasks = done % 1 ? done.toFixed(2) : figure(done);
  return `${inTasks} done${failed ? ` and ${figure(Math.round(failed))} failed` : ''}`;
}

export function progressChart() {
  /** @type {{ from: number[], ends: number[], goal: number } | null} */
  let fan = null;
  /** @type {number | null} */
  let deadline = null;
  let [first, last, total] = [0, 1, 1];

  /** One task is shown in percent, as only a divisible load has anything between 0 and 1. @param {number} count */
  const tick = (count) => (total === 1 ? `${Math.round(100 * count)}%` : count % 1 ? '' : figure(count));

  /** @param {Plot} plot */
  function overlay(plot) {
    if (deadline !== null) flag(plot, deadline, 'deadline', 'failed');
    if (!fan) return;
    plot.ctx.fillStyle = `${colour('running')}26`;
    for (const [early, late] of FANS) {
      trace(plot, [fan.from, [fan.ends[early], fan.goal], [fan.ends[late], fan.goal]]);
      plot.ctx.fill();
    }
    trace(plot, [fan.from, [fan.ends[50], fan.goal]]);
    dash(plot, 'running');
  }

  const { node, show } = chart(
    {
      height: 220,
      scales: { x: { range: () => [first, last] }, y: { range: () => [0, total] } },
      axes: [clockAxis(), axis(tick, { size: fitted })],
      series: [{}, { ...area('failed'), fill: undefined }, area('done')],
      bands: [{ series: [1, 2], fill: () => `${colour('failed')}33` }],
    },
    { overlay, describe: ({ data }, at) => `${inWords(data, at)} by ${clock(data[0][at], last - first)}` },
  );

  /** @param {SweepStatus} status @param {import('page/attempts.js').AttemptLog} attemptLog @param {Curve | null} curve */
  function update(status, attemptLog, curve) {
    const settlings = attemptLog.settlings();
    const now = status.at + (status.ended ?? 0);
    [first, total] = [attemptLog.origin, status.total - status.postponed - status.skipped];
    /** Counts back from the status, so that the curve ends at the figure in the heading.
     * @param {Float64Array} ends @param {number} count @param {number} moment */
    const countBy = (ends, count, moment) =>
      moment >= now ? count : Math.max(0, count - (ends.length - firstWhere(ends, (end) => first + end > moment)));
    /** @param {number} moment */
    const doneBy = (moment) => {
      const whole = countBy(settlings.done, status.done, moment);
      const later = moment >= now ? 0 : attemptLog.chunksAfter(moment - first);
      return status.reused + Math.max(0, whole + partlyDone(status) - later);
    };
    const from = status.ended === null ? now : first + (curve?.made ?? 0);
    fan = curve && {
      from: [from, doneBy(from)],
      ends: curve.percentiles.map((end) => Math.max(from, first + end)),
      goal: status.reused + status.done + status.running + status.waiting,
    };
    deadline = status.deadline === null || status.pilot ? null : status.at + status.deadline;
    last = Math.max(now, fan?.ends[97] ?? 0, first + 1);
    // A wild first forecast or a far deadline would squeeze the rest into a corner.
    if (status.ended !== null) last = Math.min(last, first + 2 * (now - first));
    if (deadline !== null && deadline < 2 * last - first) last = Math.max(last, deadline);
    last += (last - first) / 50;
    const times = Array.from({ length: PROGRESS_POINTS }, (_, at) => first + ((now - first) * at) / PROGRESS_POINTS);
    times.push(now);
    const done = times.map(doneBy);
    const ended = times.map((time, at) =>
      status.failed ? done[at] + countBy(settlings.failed, status.failed, time) : null,
    );
    /** @type {PlotData} */
    const data = [times, ended, done];
    show(data, `Of ${counted(total, 'task')}, ${inWords(data, PROGRESS_POINTS)}`);
  }

  return { node, update };
}
