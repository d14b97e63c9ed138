// The list of hosts.

import { ask } from 'page/api.js';
import { h, patch } from 'page/dom.js';
import { pastForecasts } from 'page/accuracy.js';
import { HOUR, counted, duration, percent } from 'page/format.js';
import { LOAD_MEANINGS, hasRecords, sparkline } from 'page/load.js';
import { badge, card, empty, legend, prose, table } from 'page/parts.js';

/** Load is stored by the minute, and takes longer to read than states do. */
export const LOAD_LASTS_MS = 15_000;

/** @param {number} rate A second. */
export const arrivals = (rate) => (rate < 0.01 ? `${(rate * HOUR).toFixed(1)}/h` : `${rate.toFixed(2)}/s`);

/** @param {HostStatus} status */
export const aliasesInWords = ({ aliases }) => aliases.length > 0 && `also called ${aliases.join(', ')}`;

/** @param {HostLoad} [load] */
function lastDay(load) {
  if (load && hasRecords(load)) return sparkline(load);
  return h(
    'small',
    { class: 'unsampled' },
    load?.sampled == null ? 'no samples' : `no samples for ${duration(-load.sampled)}`,
  );
}

/** @param {HostStatus} status @param {HostLoad} [load] */
function hostRow(status, load) {
  const fit = load?.fit;
  return [
    [h('a', { href: `#/hosts/${encodeURIComponent(status.id)}` }, status.id), h('small', {}, aliasesInWords(status))],
    [badge(status.state), h('small', {}, prose(status.reason))],
    lastDay(load),
    status.cores ?? load?.cores ?? '–',
    fit ? percent(fit.utilization) : '–',
    fit?.utilization ? arrivals(fit.arrival_rate) : '–',
    fit?.utilization ? duration(fit.service_deviation) : '–',
  ];
}

/** @returns {View} */
export function hostsView() {
  const node = h('div', { class: 'stack hosts' });
  let [list, read] = [/** @type {LoadList | null} */ (null), 0];
  document.title = 'Hosts · gleaner';

  async function refresh() {
    if (!list || Date.now() - read > LOAD_LASTS_MS)
      [list, read] = [/** @type {LoadList} */ (await ask('/load?points=72')), Date.now()];
    const { hosts } = /** @type {{ hosts: HostStatus[] }} */ (await ask('/hosts?all=true'));
    const loads = new Map(list.hosts.map((load) => [load.id, load]));
    const headings = ['Host', 'State', 'Last 24 hours', '>Cores?', '>Owners?', '>Arrivals?', '>Deviation?'];
    patch(
      node,
      h('div', { class: 'heading' }, h('h1', {}, 'Hosts')),
      card(
        counted(hosts.length, 'host'),
        legend(LOAD_MEANINGS),
        hosts.length
          ? table(
              headings,
              hosts.map((status) => hostRow(status, loads.get(status.id))),
            )
          : empty(
              'No hosts yet',
              'They appear once a ',
              h('a', { href: '#/new' }, 'new sweep'),
              prose(' names them, or after `gleaner host add ws1,ws2`.'),
            ),
      ),
      card('How past forecasts fared', '', pastForecasts(list)),
    );
    return 2;
  }

  return { node, refresh };
}
