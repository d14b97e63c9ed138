// A report: the view of one sweep, from data in its own file.

import { h, leaveView } from 'page/dom.js';
import { dayOf, timeOfDay, zoneName } from 'page/format.js';
import { savedResults } from 'page/results/source.js';
import { savedTasks } from 'page/saved_tasks.js';
import { sweepView } from 'page/sweep.js';

/** @type {ReportData} */
const data = JSON.parse(document.getElementById('report-data')?.textContent ?? '');
const failedInFull = new Map(Object.values(data.failed).map((entry) => [entry[0].id, entry]));

const tasks = savedTasks(data);

/** A task that did not fail is known only by its row and its bars. @param {number | string} which @returns {Task} */
function reportedTask(which) {
  const { position, sketch } = tasks.task(which);
  return data.failed[position]?.[0] ?? sketch;
}

/** @type {Source} */
const source = {
  status: async () => data.status,
  timeline: async () => ({ ...data.timeline, more: false }),
  layout: async () => data.layout,
  summary: async () => data.summary,
  results: savedResults(),
  rows: async (query) => tasks.rows(query),
  stages: async () => data.stages,
  rest: async () => data.rest,
  task: async (which) => reportedTask(which),
  log: async ({ id }, stream) => {
    const tail = stream === 'stderr' ? data.summary.failures.find((trouble) => trouble.task === id)?.stderr : null;
    return failedInFull.get(id)?.[stream === 'stdout' ? 1 : 2] ?? tail ?? null;
  },
};
const stage = h('main');
const written = data.status.at;
const day = `${dayOf(written)} ${new Date(written * 1000).getFullYear()}`;
document.body.append(
  h(
    'header',
    { class: 'top' },
    h('span', { class: 'brand' }, 'gleaner'),
    h('small', {}, `Report of ${day}, ${timeOfDay(written)}. Times are in ${zoneName(written)}.`),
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
