// The first tab of a sweep: its progress, forecast, attempts, failures and hosts.

import { addressOf, presentPlace } from 'page/address.js';
import { chanceChart } from 'page/chance.js';
import { h, patch } from 'page/dom.js';
import { failureList } from 'page/failures.js';
import { figure, sentence } from 'page/format.js';
import { ganttChart } from 'page/gantt.js';
import { withHints } from 'page/hints.js';
import { badge, card, complaint, empty, legend, modal, table } from 'page/parts.js';
import { pilotCard } from 'page/pilot.js';
import { progressChart } from 'page/progress.js';
import { AttemptLog } from 'page/attempts.js';
import { scatterCharts } from 'page/scatter.js';
import { stageGraph } from 'page/stages.js';
import { showTask } from 'page/task.js';
import { hostLink } from 'page/why.js';

/** The pointer has to rest this long on a bar before its task is looked up. */
const HOVER_MS = 80;

/** @param {SweepStatus} status @param {boolean} hasLinks */
function sweepHosts({ hosts, total }, hasLinks) {
  const isDivided = total === 1 && hosts.some((host) => host.records);
  /** @param {SweepStatus['hosts'][number]} host */
  const work = (host) => (isDivided ? (host.records ?? 0) : host.done);
  const most = hosts.reduce((most, host) => Math.max(most, work(host)), 1);
  return table(
    ['Host', isDivided ? '>Records done' : '>Successful runs', '?', ''],
    hosts.map((host) => [
      hasLinks ? hostLink(host.id) : host.id,
      figure(work(host)),
      h(
        'div',
        { class: 'meter' },
        h('i', { 'data-state': 'done', hidden: !work(host), style: `width: ${(100 * work(host)) / most}%` }),
      ),
      [
        host.state && badge(host.state),
        host.running > 0 && ` ${host.running} running`,
        host.problem && h('small', {}, withHints(host.problem, hasLinks)),
      ],
    ]),
  );
}

/** Why no curve of its end is drawn. @param {SweepStatus} status */
function lackOfCurve({ no_forecast: lack, failing, ended, state }) {
  if (ended === null) return lack ?? failing ?? `the sweep is ${state}`;
  return state === 'done' ? 'the sweep is over' : 'the sweep ended without finishing its tasks';
}

/** @param {Source} source @returns {Panel} */
export function overviewPanel(source) {
  let [attemptLog, hovered, failuresOf, scattered] = [new AttemptLog(), -1, '', -1];
  /** @type {Layout | null} */
  let layout = null;
  /** @type {ReturnType<typeof scatterCharts>} */
  let scatters = [];
  /** @type {Map<number, string>} */
  const labels = new Map();

  /** @param {number | string} task */
  const open = (task) =>
    showTask(source, task, attemptLog.origin).catch((error) =>
      modal('The task cannot be shown', h('p', {}, complaint(error))),
    );
  /** @param {number} task */
  async function labelOf(task) {
    hovered = task;
    if (!labels.has(task)) await new Promise((resume) => setTimeout(resume, HOVER_MS));
    if (!labels.has(task) && hovered === task) labels.set(task, (await source.task(task)).label);
    return labels.get(task) ?? '';
  }

  const [progress, chance, gantt] = [progressChart(), chanceChart(), ganttChart(labelOf, open)];
  const [noCurve, hosts] = [h('div'), h('div', { class: 'long' })];
  const causes = failureList(source, open);
  const pilot = pilotCard(source);
  const graph = stageGraph((stage) => ({ href: addressOf(presentPlace().sweep, ['tasks'], { stage: `${stage}` }) }));
  const [basis, planNote, grid] = [h('small'), h('small'), h('div', { class: 'scatters' })];
  const nothingRun = empty('Nothing has run', 'Each attempt appears here once it begins.');
  const failureCard = card('Failures', h('small', {}, 'grouped by cause'), causes.node);
  const scatterCard = card('Run time by parameter', legend({ task: 'done', median: 'ink' }), grid);
  failureCard.hidden = scatterCard.hidden = true;
  const node = h(
    'div',
    { class: 'stack' },
    pilot.node,
    graph.node,
    h(
      'div',
      { class: 'pair' },
      card('Progress', legend({ done: 'done', failed: 'failed', forecast: 'running' }), progress.node, basis),
      card('When it ends', h('small', {}, 'drag to try a deadline'), chance.node, noCurve),
    ),
    card('Plan and actual', gantt.controls, gantt.node, nothingRun, planNote),
    failureCard,
    scatterCard,
    card('Hosts', '', hosts),
  );

  async function catchUp() {
    for (let more = true; more;) {
      const timeline = await source.timeline(attemptLog.next);
      more = timeline.more || !attemptLog.accepts(timeline);
      if (attemptLog.accepts(timeline)) attemptLog.add(timeline);
      else attemptLog = new AttemptLog();
    }
  }

  /** @param {SweepStatus} status */
  function drawFigures(status) {
    const { at, deadline, ended, forecast, failing, first_forecast: first, pilot: isPilot, verdict } = status;
    // A forecast of when tasks stop failing is of no use, and would read as a promise.
    const curve = first || (forecast && !failing) ? attemptLog.curve : null;
    progress.update(status, attemptLog, curve);
    chance.node.hidden = !curve;
    if (curve) {
      const due = deadline === null || isPilot ? null : at + deadline;
      const stated = forecast && { at, seconds: forecast.seconds, verdict: verdict?.clause };
      const end = ended === null ? null : at + ended;
      chance.update(curve, attemptLog.origin, due, end, Boolean(forecast?.troubled), stated);
    }
    patch(noCurve, !curve && empty('No forecast', withHints(sentence(lackOfCurve(status)), Boolean(source.steer))));
    patch(basis, curve && (forecast ? `Forecast from ${forecast.basis}.` : 'The forecast is the first that was made.'));
    pilot.update(status);
    patch(hosts, status.hosts.length ? sweepHosts(status, !!source.steer) : empty('No host was needed'));
  }

  /** @param {SweepStatus} status */
  function drawGantt(status) {
    const plan = layout?.revision === attemptLog.revision ? layout.plan : null;
    const [bands, now] = [attemptLog.bands(plan), status.ended === null ? status.at - attemptLog.origin : null];
    gantt.node.hidden = gantt.controls.hidden = !bands.length;
    nothingRun.hidden = bands.length > 0;
    gantt.update(bands, attemptLog.attempts, {
      origin: attemptLog.origin,
      now,
      critical: new Set(plan?.critical_path),
    });
    patch(planNote, plan?.relative && 'Costs had no unit, so the plan is scaled to the tasks that have finished.');
  }

  /** @param {SweepStatus} status @param {Layout | false} fresh */
  function drawLayout(status, fresh) {
    if (fresh) {
      if (JSON.stringify(fresh.parameters) !== JSON.stringify(layout?.parameters)) {
        scatters = scatterCharts(fresh.parameters);
        grid.replaceChildren(...scatters.map((scatter) => scatter.node));
      }
      [layout, scattered] = [fresh, -1];
      labels.clear();
      drawGantt(status);
    }
    scatterCard.hidden = !scatters.length || !attemptLog.done.length;
    if (scattered !== attemptLog.done.length && scatters.length) {
      const successes = attemptLog.lastSuccesses();
      scatters.forEach((scatter) => scatter.update(successes));
    }
    scattered = attemptLog.done.length;
  }

  /** @param {SweepStatus} status */
  async function drawFailures({ failed }) {
    const version = `${attemptLog.revision} ${attemptLog.failures} ${failed}`;
    if (failuresOf !== version) causes.update(failed ? (await source.summary()).failures : []);
    [failuresOf, failureCard.hidden] = [version, !failed];
  }

  /** @param {SweepStatus} status */
  async function refresh(status) {
    // The layout takes longest, so it is asked for at once and waited for last.
    const early = layout ? null : source.layout().catch(() => null);
    await catchUp();
    const drawCharts = async () => {
      drawFigures(status);
      drawGantt(status);
      drawLayout(status, layout?.revision !== attemptLog.revision && ((await early) ?? (await source.layout())));
      graph.update(layout?.workflow ? (await source.stages()).stages : []);
    };
    // The service gathers the failures while the rest is drawn.
    await Promise.all([drawFailures(status), drawCharts()]);
  }

  return { node, refresh };
}
