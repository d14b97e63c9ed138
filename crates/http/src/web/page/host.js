// One host.

import { Refusal, ask } from 'page/api.js';
import { h, patch } from 'page/dom.js';
import { backtestScores } from 'page/accuracy.js';
import { DAY, HOUR, bytes, counted, duration, percent, sentence } from 'page/format.js';
import { heatMap } from 'page/heat.js';
import { LOAD_LASTS_MS, arrivals, standing, watchedHosts } from 'page/hosts.js';
import { LOAD_MEANINGS, loadChart } from 'page/load.js';
import { action, badge, card, empty, legend, prose, switcher, tile } from 'page/parts.js';

const WEEKS_FOLDED = 5;

/** @param {Fit} fit */
function fitTiles({ declared, utilization, arrival_rate: rate, service_mean: mean, service_deviation: deviation }) {
  const ofJobs = (/** @type {string} */ text) => (utilization ? text : '–');
  return [
    tile('Utilization', percent(utilization), declared ? 'as declared' : 'fitted to its last day'),
    tile('Arrival rate', ofJobs(arrivals(rate)), 'owner jobs on each CPU'),
    tile('Mean job', ofJobs(duration(mean)), 'of CPU time'),
    tile('Deviation', ofJobs(duration(deviation)), 'of a job’s length'),
  ];
}

/** @param {string} id @param {() => void} changed @returns {View} */
export function hostView(id, changed) {
  const [name, chart] = [encodeURIComponent(id), loadChart()];
  const [heading, week, scores] = [h('div', { class: 'stack' }), h('div'), h('div')];
  let [span, read, load] = [DAY, 0, /** @type {HostLoad | undefined} */ (undefined)];
  document.title = `${id} · gleaner`;

  const spans = switcher('Span', { Hour: HOUR, Day: DAY, Week: 7 * DAY, Month: 30 * DAY }, span, (value) => {
    [span, read] = [value, 0];
    changed();
  });
  const replay = action('Replay its history', async () =>
    patch(scores, backtestScores(await ask(`/hosts/${name}/backtest`))),
  );
  scores.append(
    empty(
      'Judge it by its own past',
      'Forecasts are made at many past moments, and compared with what followed.',
      h('br'),
      replay,
    ),
  );
  const charts = h(
    'div',
    { class: 'stack' },
    card('Load', h('div', { class: 'controls' }, legend(LOAD_MEANINGS), spans), chart.node),
    h(
      'div',
      { class: 'pair' },
      card('Owners’ week', h('small', {}, `mean of the last ${WEEKS_FOLDED} weeks`), week),
      card('How forecasts would have fared', '', scores),
    ),
  );

  /** @param {number} seconds @param {number} points @returns {Promise<LoadList>} */
  const loadOver = (seconds, points) => ask(`/load?host=${name}&span=${seconds}&points=${points}`);

  async function readLoad() {
    read = Date.now();
    const [recent, weeks] = await Promise.all([
      loadOver(span, span > HOUR ? 288 : 60),
      loadOver(WEEKS_FOLDED * 7 * DAY, WEEKS_FOLDED * 7 * 24),
    ]);
    [load] = recent.hosts;
    charts.hidden = !load;
    if (load) chart.update(recent, load);
    patch(week, weeks.hosts[0] && heatMap(weeks, weeks.hosts[0]));
  }

  /** @param {string} text @param {string} verb */
  const deed = (text, verb) =>
    action(text, async () => {
      await ask(`/hosts/${name}/${verb}`, {});
      read = 0;
      changed();
    });

  async function refresh() {
    if (Date.now() - read > LOAD_LASTS_MS) await readLoad();
    const status = (await watchedHosts()).find((status) => status.id === id);
    if (!status && !load) throw new Refusal(404, [{ message: `there is no host \`${id}\`` }]);
    const [state, why] = standing(status, load);
    const facts = [
      load?.cores && counted(load.cores, 'core'),
      status?.memory && bytes(status.memory),
      status?.speed && `speed ${status.speed.toFixed(2)}`,
      load?.sampled != null && `last sampled ${duration(Math.max(1, -load.sampled))} ago`,
      state === 'connected' && why,
    ];
    patch(
      heading,
      h(
        'div',
        { class: 'heading' },
        h('div', {}, h('h1', {}, id, badge(state)), h('p', {}, facts.filter(Boolean).join(' · '))),
        h(
          'div',
          { class: 'controls' },
          ['drained', 'quarantined'].includes(state) ? deed('Enable', 'enable') : status && deed('Drain', 'drain'),
          ['disconnected', 'lost'].includes(state) && deed('Try again now', 'enable'),
        ),
      ),
      [state !== 'connected' && why && `Not in use: ${why}`, ...(status?.warnings ?? [])].map(
        (text) => text && h('p', { class: 'notice' }, prose(sentence(text))),
      ),
      load?.fit
        ? h('div', { class: 'tiles' }, fitTiles(load.fit))
        : empty('No load yet', 'It is measured once the host is reached.'),
    );
    return 2;
  }

  return { node: h('div', { class: 'stack' }, heading, charts), refresh };
}
