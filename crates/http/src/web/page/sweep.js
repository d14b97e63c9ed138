// One sweep, in the dashboard or in a report: its heading, its tabs, and the panel that the address names.

import { addressOf, presentPlace } from 'page/address.js';
import { h, patch } from 'page/dom.js';
import { figure } from 'page/format.js';
import { sweepHeading } from 'page/heading.js';
import { overviewPanel } from 'page/overview.js';
import { onlySplit } from 'page/parts.js';
import { resultsPanel } from 'page/results/panel.js';
import { taskPanel } from 'page/task.js';
import { tasksPanel } from 'page/tasks.js';

/**
 * A tab without a title is reached only by links.
 * @type {{ id: string, title?: string, panel: (source: Source, place: Place) => Panel }[]}
 */
const TABS = [
  { id: '', title: 'Overview', panel: overviewPanel },
  { id: 'tasks', title: 'Tasks', panel: tasksPanel },
  { id: 'results', title: 'Results', panel: resultsPanel },
  { id: 'task', panel: taskPanel },
];

/** @type {SweepStatus | null} The latest that was drawn, so that the heading stays while the user changes tabs. */
let lastStatus = null;

/** @param {Source} source @returns {View} */
export function sweepView(source) {
  const place = presentPlace();
  const tab = TABS.find(({ id }) => id === place.tab) ?? TABS[0];
  const panel = tab.panel(source, place);
  const heading = h('div', { class: 'stack' });
  const tabs = h('nav', { class: 'tabs', 'aria-label': 'Views of the sweep' });

  /** @param {SweepStatus} status */
  function drawFrame(status) {
    lastStatus = status;
    const split = onlySplit(status);
    const progress = split
      ? `${Math.floor(100 * split.share)}%`
      : `${figure(status.done + status.reused)}/${figure(status.total - status.skipped)}`;
    document.title = `${status.name} · ${status.ended === null ? progress : status.state} · gleaner`;
    patch(heading, sweepHeading(status, source));
    patch(
      tabs,
      TABS.filter(({ title }) => title).map(({ id, title }) =>
        h('a', { href: addressOf(status.number, [id]), 'aria-current': id === tab.id && 'page' }, title),
      ),
    );
  }

  async function refresh() {
    const status = await source.status();
    drawFrame(status);
    await panel.refresh(status);
    return status.ended === null ? 1 : 5;
  }

  if (lastStatus && `${lastStatus.number}` === place.sweep) drawFrame(lastStatus);
  return { node: h('div', { class: 'stack' }, heading, tabs, panel.node), refresh };
}
