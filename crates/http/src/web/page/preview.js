// The forecast and plan of a sweep that is not submitted.

import { chanceChart } from 'page/chance.js';
import { h, patch } from 'page/dom.js';
import { figure, sentence } from 'page/format.js';
import { ganttChart } from 'page/gantt.js';
import { forecastTiles } from 'page/heading.js';
import { plannedLanes } from 'page/lanes.js';
import { card, empty, prose, table, tile } from 'page/parts.js';

/** A task is known by the position of its bar. @param {Plan} plan @param {string[]} hosts */
function previewBands({ assignments: bars, relative }, hosts) {
  const numbers = new Map(hosts.map((name, number) => [name, number]));
  const [slot, slots, start, end] = /** @type {const} */ (['slot', 'slots', 'start', 'end']).map((field) =>
    bars.map((bar) => bar[field]),
  );
  const [task, host] = [[...bars.keys()], bars.map((bar) => numbers.get(bar.host) ?? 0)];
  const lanes = plannedLanes({ made: 0, relative, critical_path: [], hosts, task, host, slot, slots, start, end }, 1);
  return [...lanes].map(([name, planned]) => ({ name, planned, actual: [] }));
}

export function previewPanel() {
  /** @type {Plan['assignments']} */
  let bars = [];
  const [chance, gantt] = [chanceChart(), ganttChart(async (task) => bars[task].task)];
  const [tiles, basis, hosts, planNote] = [
    h('div', { class: 'tiles' }),
    h('div'),
    h('div', { class: 'long' }),
    h('small'),
  ];
  const node = h(
    'div',
    { class: 'stack', hidden: true },
    tiles,
    h(
      'div',
      { class: 'pair' },
      card('When it would end', h('small', {}, 'drag to try a deadline'), chance.node, basis),
      card('Hosts', '', hosts),
    ),
    card('Plan', gantt.controls, gantt.node, planNote),
  );

  /** @param {Forecast} forecast @param {Plan} plan */
  function update(forecast, plan) {
    const { at, seconds, percentiles, deadline, caveat, done, basis: grounds, hosts: pool } = forecast;
    [bars, node.hidden, chance.node.hidden] = [plan.assignments, false, !percentiles];
    patch(
      tiles,
      tile('Tasks', figure(bars.length), done ? `in the plan, and ${figure(done)} done already` : 'in the plan'),
      seconds && forecastTiles(at, seconds, caveat),
      tile('Hosts', `${pool.filter((host) => host.used).length} of ${pool.length}`, 'would be used'),
    );
    const due = deadline === undefined ? null : at + deadline;
    if (percentiles) chance.update({ made: 0, percentiles }, at, due, null, Boolean(forecast.chance?.reason));
    patch(basis, percentiles ? h('small', {}, `From ${grounds}.`) : empty('No forecast', sentence(grounds)));
    patch(
      hosts,
      table(
        ['Host', '>Tasks', 'Why'],
        pool.map((host) => [host.id, figure(host.tasks), h('small', {}, prose(host.reason))]),
      ),
    );
    const path = new Set(plan.critical_path);
    const critical = new Set(bars.flatMap((bar, task) => (path.has(bar.task) ? task : [])));
    gantt.update(
      previewBands(
        plan,
        pool.map((host) => host.id),
      ),
      bars.length,
      { origin: plan.relative ? null : at, now: null, critical },
    );
    patch(planNote, plan.relative && 'Some costs have no unit, so lengths are only in proportion.');
  }

  return { node, update };
}
