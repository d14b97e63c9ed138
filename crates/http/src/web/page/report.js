// A report: the view of one sweep, from data in its own file.

import { barsOf } from 'page/bars.js';
import { h, leaveView } from 'page/dom.js';
import { dayOf, timeOfDay } from 'page/format.js';
import { sweepView } from 'page/sweep.js';

/** @type {ReportData} */
const data = JSON.parse(document.getElementById('report-data')?.textContent ?? '');
const failedInFull = new Map(Object.values(data.failed).map((entry) => [entry[0].id, entry]));

/** A task that did not fail is known only by its bars. @param {number | string} which @returns {Task} */
function reportedTask(which) {
  const { timeline, labels, summary } = data;
  const trouble = summary.failures.find((trouble) => trouble.task === which || trouble.label === labels[+which]);
  const position = typeof which === 'number' ? which : labels.indexOf(trouble?.label ?? '');
  const bars = [timeline.ended, timeline.running].flatMap((columns) => barsOf(columns, timeline.hosts));
  const attempts = bars.filter((bar) => bar.task === position);
  const state = ['done', 'running', 'failed'].find((outcome) => attempts.some((bar) => bar.outcome === outcome));
  const sketch = { id: trouble?.task ?? '', label: labels[position], state: state ?? 'unfinished', argv: [], attempts };
  return data.failed[position]?.[0] ?? sketch;
}

/** @type {Source} */
const source = {
  status: async () => data.status,
  timeline: async () => ({ ...data.timeline, more: false }),
  layout: async () => data.layout,
  summary: async () => data.summary,
  task: async (which) => reportedTask(which),
  log: async ({ id }, stream) => {
    const tail = stream === 'stderr' ? data.summary.failures.find((trouble) => trouble.task === id)?.stderr : null;
    return failedInFull.get(id)?.[stream === 'stdout' ? 1 : 2] ?? tail ?? null;
  },
};
const stage = h('main');
const written = data.status.at;
document.body.append(
  h(
    'header',
    { class: 'top' },
    h('span', { class: 'brand' }, 'gleaner'),
    h('small', {}, `Report of ${dayOf(written)} ${new Date(written * 1000).getFullYear()}, ${timeOfDay(written)}`),
  ),
  stage,
);

function route() {
  leaveView();
  const view = sweepView(source);
  stage.replaceChildren(view.node);
  view.refresh();
}

addEventListener('hashchange', route);
route();
