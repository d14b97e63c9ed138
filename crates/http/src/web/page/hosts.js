// The list of hosts.

import { ask } from 'page/api.js';
import { h, patch } from 'page/dom.js';
import { pastForecasts } from 'page/accuracy.js';
import { HOUR, counted, duration, percent } from 'page/format.js';
import { LOAD_MEANINGS, sparkline } from 'page/load.js';
import { badge, card, empty, legend, prose, table } from 'page/parts.js';

/** Load is stored by the minute, and takes longer to read than states do. */
export const LOAD_LASTS_MS = 15_000;

export const watchedHosts = async () => /** @type {{ hosts: HostStatus[] }} */ (await ask('/hosts')).hosts;

/** @param {number} rate A second. */
export const arrivals = (rate) => (rate < 0.01 ? `${(rate * HOUR).toFixed(1)}/h` : `${rate.toFixed(2)}/s`);

/** Its state, and what it is doing or why it is not in use. @param {HostStatus} [status] @param {HostLoad} [load] */
export function standing(status, load) {
  if (!status) {
    if (load?.drained) return ['drained', 'it takes no new work until it is enabled'];
    return [
      'unwatched',
      load?.cores ? 'no live sweep names it, and it is not in the pool' : 'it is known only from imported history',
    ];
  }
  const { state, problem, running, yielding, slots, sweeps } = status;
  if (problem || state !== 'connected') return [state, problem ?? ''];
  if (running)
    return [
      state,
      `${running} of ${counted(slots, 'slot')} in use${yielding ? `, ${yielding} yielding to owners` : ''}`,
    ];
  return [state, sweeps.length ? `${sweeps.join(', ')} has no task for it now` : 'no live sweep names it'];
}

/** @param {string} id @param {HostStatus} [status] @param {HostLoad} [load] */
function hostRow(id, status, load) {
  const [[state, why], fit] = [standing(status, load), load?.fit];
  return [
    h('a', { href: `#/hosts/${encodeURIComponent(id)}` }, id),
    [badge(state), h('small', {}, prose(why))],
    load && sparkline(load),
    load?.cores ?? '–',
    fit ? percent(fit.utilization) : '–',
    fit?.utilization ? arrivals(fit.arrival_rate) : '–',
    fit?.utilization ? duration(fit.service_deviation) : '–',
  ];
}

/** @returns {View} */
export function hostsView() {
  const node = h('div', { class: 'stack' });
  let [list, read] = [/** @type {LoadList | null} */ (null), 0];
  document.title = 'Hosts · gleaner';

  async function refresh() {
    if (!list || Date.now() - read > LOAD_LASTS_MS)
      [list, read] = [/** @type {LoadList} */ (await ask('/load?points=72')), Date.now()];
    const statuses = new Map((await watchedHosts()).map((status) => [status.id, status]));
    const loads = new Map(list.hosts.map((load) => [load.id, load]));
    const ids = [...new Set([...statuses.keys(), ...loads.keys()])];
    const headings = ['Host', 'State', 'Last 24 hours', '>Cores?', '>Owners', '>Arrivals?', '>Deviation?'];
    patch(
      node,
      h('div', { class: 'heading' }, h('h1', {}, 'Hosts')),
      card(
        counted(ids.length, 'host'),
        legend(LOAD_MEANINGS),
        ids.length
          ? table(
              headings,
              ids.map((id) => hostRow(id, statuses.get(id), loads.get(id))),
            )
          : empty('No hosts yet', prose('They appear once a sweep names them, or after `gleaner host add ws1,ws2`.')),
      ),
      card('How past forecasts fared', '', pastForecasts(list)),
    );
    return 2;
  }

  return { node, refresh };
}
