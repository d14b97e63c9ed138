// Tasks settled so far, and the forecast fanning out ahead.

import { colour } from 'page/dom.js';
import { clock, figure, firstWhere } from 'page/format.js';
import { area, axis, chart, clockAxis, dash, flag, trace } from 'page/plot.js';

const PROGRESS_POINTS = 400;
/** Pairs of percentiles, each shaded over the one before. */
const FANS = [
  [1, 99],
  [10, 90],
  [25, 75],
];

export function progressChart() {
  /** @type {{ from: number[], ends: number[] } | null} */
  let fan = null;
  /** @type {number | null} */
  let deadline = null;
  let [first, last, total] = [0, 1, 1];

  /** @param {Plot} plot */
  function overlay(plot) {
    if (deadline !== null) flag(plot, deadline, 'deadline', 'failed');
    if (!fan) return;
    plot.ctx.fillStyle = `${colour('running')}26`;
    for (const [early, late] of FANS) {
      trace(plot, [fan.from, [fan.ends[early], total], [fan.ends[late], total]]);
      plot.ctx.fill();
    }
    trace(plot, [fan.from, [fan.ends[50], total]]);
    dash(plot, 'running');
  }

  const { node, show } = chart(
    {
      height: 220,
      scales: { x: { range: () => [first, last] }, y: { range: () => [0, total] } },
      axes: [clockAxis(), axis((count) => (count % 1 ? '' : figure(count)), { size: 54 })],
      series: [{}, area('done')],
    },
    { overlay, describe: ({ data }, at) => `${figure(data[1][at] ?? 0)} by ${clock(data[0][at], last - first)}` },
  );

  /** @param {SweepStatus} status @param {import('page/attempts.js').AttemptLog} attemptLog @param {Curve | null} curve */
  function update(status, attemptLog, curve) {
    const [ends, now] = [attemptLog.settlings(), status.at + (status.ended ?? 0)];
    [first, total] = [attemptLog.origin, status.total];
    /** @param {number} moment */
    const settledBy = (moment) => Math.min(total, status.reused + firstWhere(ends, (end) => first + end > moment));
    const from = status.ended === null ? now : first + (curve?.made ?? 0);
    fan = curve && { from: [from, settledBy(from)], ends: curve.percentiles.map((end) => Math.max(from, first + end)) };
    deadline = status.deadline === null ? null : status.at + status.deadline;
    last = Math.max(now, fan?.ends[97] ?? 0, first + 1);
    // A wild first forecast or a far deadline would squeeze the rest into a corner.
    if (status.ended !== null) last = Math.min(last, first + 2 * (now - first));
    if (deadline !== null && deadline < 2 * last - first) last = Math.max(last, deadline);
    last += (last - first) / 50;
    const times = Array.from(
      { length: PROGRESS_POINTS + 1 },
      (_, at) => first + ((now - first) * at) / PROGRESS_POINTS,
    );
    show([times, times.map(settledBy)], `${figure(settledBy(now))} of ${figure(total)} tasks have ended`);
  }

  return { node, update };
}
