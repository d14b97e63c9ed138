// One host.

import { ask } from 'page/api.js';
import { h, patch } from 'page/dom.js';
import { backtestScores } from 'page/accuracy.js';
import { DAY, HOUR, bytes, counted, dayOf, duration, percent, sentence, timeOfDay, zoneName } from 'page/format.js';
import { HEAT_STEP, heatMap } from 'page/heat.js';
import { LOAD_LASTS_MS, aliasesInWords, arrivals } from 'page/hosts.js';
import { LOAD_MEANINGS, hasRecords, loadChart } from 'page/load.js';
import { action, badge, card, empty, legend, prose, switcher, tile } from 'page/parts.js';

const WEEK = 7 * DAY;
const WEEKS_FOLDED = 5;
const SPANS = { Hour: HOUR, Day: DAY, Week: WEEK, Month: 30 * DAY, Year: 365 * DAY };

/** For each state that the user can end: the button, and the route and command that it stands for. */
const REMEDIES = new Map([
  ['drained', ['Enable', 'enable']],
  ['quarantined', ['Enable', 'enable']],
  ['reserved', ['Release', 'release']],
  ['unusable', ['Try again now', 'enable']],
  ['disconnected', ['Try again now', 'enable']],
  ['lost', ['Try again now', 'enable']],
]);

/** @param {number} moment */
const dateOf = (moment) => `${dayOf(moment)} ${new Date(moment * 1000).getFullYear()}`;

/** @param {Fit} fit @param {number | null} sampled */
function fitTiles(
  { declared, utilization, arrival_rate: rate, service_mean: mean, service_deviation: deviation },
  sampled,
) {
  const ofJobs = (/** @type {string} */ text) => (utilization ? text : '–');
  const day = (sampled ?? 0) < -DAY ? `its last day of samples, ${duration(-(sampled ?? 0))} ago` : 'its last day';
  return [
    tile(
      'Owners',
      percent(utilization),
      declared ? 'of its CPU time, as declared' : `of its CPU time, fitted to ${day}`,
    ),
    tile('Arrivals', ofJobs(arrivals(rate)), 'owner jobs on each CPU'),
    tile('Mean job', ofJobs(duration(mean)), 'of CPU time'),
    tile('Deviation', ofJobs(duration(deviation)), 'of a job’s length'),
  ];
}

/** The charts of a host's load. @param {string} name As it is in an address. @param {() => void} changed */
function loadPanel(name, changed) {
  const chart = loadChart();
  const age = h('p', { class: 'notice' });
  const week = h('div');
  const weekNote = h('small');
  let span = DAY;
  let read = 0;
  /** @type {HostLoad | undefined} */
  let load;

  const spans = switcher('Span', SPANS, span, (value) => {
    span = value;
    read = 0;
    changed();
  });
  const scores = h('div');
  const replay = action('Replay its history', async () =>
    patch(scores, backtestScores(await ask(`/hosts/${name}/backtest`))),
  );
  const offer = 'Forecasts are made at many past moments, and compared with what followed.';
  scores.append(empty('Judge it by its own past', offer, h('br'), replay));
  const charts = h(
    'div',
    { class: 'stack', hidden: true },
    card('Load', h('div', { class: 'controls' }, legend(LOAD_MEANINGS), spans), age, chart.node),
    h(
      'div',
      { class: 'pair' },
      card('Owners’ week', weekNote, week),
      card('How forecasts would have fared', '', scores),
    ),
  );
  const lack = card(
    'Load',
    '',
    empty('No samples', 'Its load is measured while it is connected, and stored each minute.'),
  );
  lack.hidden = true;

  /** @param {number} seconds @param {number} points @param {number} [until] @returns {Promise<LoadList>} */
  const loadOver = (seconds, points, until) =>
    ask(`/load?host=${name}&span=${seconds}&points=${points}${until ? `&until=${until}` : ''}`);

  /** @param {LoadList} recent @param {number} end Of its history. */
  async function draw(recent, end) {
    const [period] = Object.entries(SPANS).find(([, seconds]) => seconds === span) ?? [''];
    const isOld = !hasRecords(recent.hosts[0]);
    const [shown, weeks] = await Promise.all([
      isOld ? loadOver(span, recent.hosts[0].owners.length, end - 1) : recent,
      loadOver(WEEKS_FOLDED * WEEK, (WEEKS_FOLDED * WEEK) / HEAT_STEP, end - 1),
    ]);
    age.hidden = !isOld;
    patch(
      age,
      `There are no samples from the last ${period.toLowerCase()}. `,
      `This is the end of its history, on ${dateOf(end)} at ${timeOfDay(end)}.`,
    );
    chart.update(shown, shown.hosts[0]);
    const which =
      recent.at - end < DAY ? `the last ${WEEKS_FOLDED} weeks` : `the ${WEEKS_FOLDED} weeks to ${dateOf(end)}`;
    patch(weekNote, `mean of ${which}, in ${zoneName(end)}`);
    patch(week, heatMap(weeks, weeks.hosts[0]));
  }

  async function refresh() {
    if (Date.now() - read < LOAD_LASTS_MS && !charts.hidden) return load;
    const asked = span;
    const recent = await loadOver(span, span > HOUR ? 288 : 60);
    [load] = recent.hosts;
    charts.hidden = load?.recorded == null;
    lack.hidden = !charts.hidden;
    if (load?.recorded != null) await draw(recent, Math.round(recent.at + load.recorded));
    if (asked === span) read = Date.now();
    return load;
  }

  return { nodes: [lack, charts], refresh };
}

/** @param {string} id @param {() => void} changed @returns {View} */
export function hostView(id, changed) {
  const name = encodeURIComponent(id);
  const heading = h('div', { class: 'stack' });
  const panel = loadPanel(name, changed);
  document.title = `${id} · gleaner`;

  /** @param {string} text @param {string} verb */
  const deed = (text, verb, body = {}) => action(text, () => ask(`/hosts/${name}/${verb}`, body).then(changed));

  /** @param {HostStatus} status */
  function controls({ state, reserved, running }) {
    const [text, verb] = REMEDIES.get(state) ?? [];
    return h(
      'div',
      { class: 'controls' },
      state === 'drained' && running > 0 && deed('Move its tasks now', 'drain', { now: true }),
      reserved && state !== 'reserved' && deed('Release', 'release'),
      text && deed(text, verb),
      state !== 'drained' && deed('Drain', 'drain'),
    );
  }

  /** @param {HostStatus} status */
  function standing({ id, state, reason }) {
    const [text, verb] = REMEDIES.get(state) ?? [];
    const hint = text && h('small', { class: 'hint' }, prose(`Press ${text}, or run \`gleaner host ${verb} ${id}\`.`));
    const isWell = ['connected', 'connecting', 'unwatched'].includes(state);
    return h('p', { class: `standing ${isWell ? '' : 'notice'}` }, h('span', {}, prose(sentence(reason))), hint);
  }

  async function refresh() {
    const [status] = /** @type {{ hosts: HostStatus[] }} */ (await ask(`/hosts/${name}`)).hosts;
    const load = await panel.refresh();
    const cores = status.cores ?? load?.cores;
    const facts = [
      aliasesInWords(status),
      status.pooled && 'in the pool',
      cores && counted(cores, 'core'),
      status.memory && bytes(status.memory),
      status.speed && `speed ${status.speed.toFixed(2)}`,
      load?.sampled != null && `last sampled ${duration(Math.max(1, -load.sampled))} ago`,
    ];
    patch(
      heading,
      h(
        'div',
        { class: 'heading' },
        h('div', {}, h('h1', {}, status.id, badge(status.state)), h('p', {}, facts.filter(Boolean).join(' · '))),
        controls(status),
      ),
      standing(status),
      status.warnings.map((text) => h('p', { class: 'notice' }, prose(sentence(text)))),
      load?.fit && h('div', { class: 'tiles' }, fitTiles(load.fit, load.sampled)),
    );
    return 2;
  }

  return { node: h('div', { class: 'stack hosts' }, heading, panel.nodes), refresh };
}
