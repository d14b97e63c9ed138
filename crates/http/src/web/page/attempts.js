// A sweep's attempts and plan, gathered from one timeline after another.

import { barsOf } from 'page/bars.js';
import { pack, plannedLanes } from 'page/lanes.js';

const byName = new Intl.Collator('en', { numeric: true });

export class AttemptLog {
  /** When the sweep was submitted. Other times are seconds after it. */
  origin = 0;
  revision = -1;
  next = 0;
  attempts = 0;
  /** The attempts that used their task's last try. */
  failures = 0;
  /** @type {Curve | null} */
  curve = null;
  /** @type {Bar[]} */
  done = [];
  /** @type {{ at: number, share: number }[]} The finished chunks of divisible loads, each with its part of its task. */
  #chunks = [];
  /** @type {Set<number>} */
  #divided = new Set();
  /** @type {Map<number, number>} When each task that has not run since failed for good. */
  #failed = new Map();
  /** @type {Map<string, { ended: Bar[], running: Bar[], lanes: Bar[][] | null }>} */
  #hosts = new Map();
  /** @type {{ of: FirstPlan, scale: number, lanes: Map<string, Bar[][]> } | null} */
  #planned = null;

  /** Whether it goes on from what is here. @param {Timeline} timeline */
  accepts({ at, revision }) {
    return this.revision < 0 || (at === this.origin && revision === this.revision);
  }

  /** @param {Timeline} timeline */
  add({ at, revision, next, hosts, ended, running, forecast }) {
    Object.assign(this, { origin: at, revision, next, curve: forecast });
    for (const host of this.#hosts.values()) {
      this.attempts -= host.running.length;
      if (host.running.length) Object.assign(host, { running: [], lanes: null });
    }
    for (const [row, share] of ended.chunks ?? []) {
      this.#divided.add(ended.task[row]);
      if (ended.outcome[row] === 'done') this.#chunks.push({ at: ended.collected[row], share });
    }
    for (const bar of barsOf(ended, hosts).concat(barsOf(running, hosts))) {
      const host = this.#hosts.get(bar.host) ?? { ended: [], running: [], lanes: null };
      if (!host.ended.length) this.#hosts.set(bar.host, host);
      (bar.outcome === 'running' ? host.running : host.ended).push(bar);
      host.lanes = null;
      this.attempts++;
      if (bar.outcome === 'done') this.done.push(bar);
      if (bar.outcome === 'failed') {
        this.failures++;
        this.#failed.set(bar.task, bar.collected);
      } else if (bar.outcome === 'done' || bar.outcome === 'running') this.#failed.delete(bar.task);
    }
  }

  /** One for each undivided task, as a task that is run again succeeds again. */
  lastSuccesses() {
    /** @type {Bar[]} */
    const byTask = [];
    for (const bar of this.done) if (!this.#divided.has(bar.task)) byTask[bar.task] = bar;
    return byTask.filter(Boolean);
  }

  /** How many tasks' worth of chunks were finished after that time. @param {number} time */
  chunksAfter(time) {
    return this.#chunks.reduce((sum, { at, share }) => (at > time ? sum + share : sum), 0);
  }

  /** When tasks succeeded, and when others failed, in order. */
  settlings() {
    const done = new Float64Array(this.lastSuccesses().map((bar) => bar.collected));
    return { done: done.sort(), failed: new Float64Array(this.#failed.values()).sort() };
  }

  /** @param {FirstPlan | null} plan @returns {import('page/lanes.js').Band[]} */
  bands(plan) {
    const scale = plan?.relative ? this.#scaleOf(plan) : 1;
    if (!plan || !scale) this.#planned = null;
    else if (this.#planned?.of !== plan || Math.abs(scale / this.#planned.scale - 1) > 0.02) {
      this.#planned = { of: plan, scale, lanes: plannedLanes(plan, scale) };
    }
    const names = new Set([...this.#hosts.keys(), ...(this.#planned?.lanes.keys() ?? [])]);
    return [...names].sort(byName.compare).map((name) => {
      const host = this.#hosts.get(name);
      const actual = host ? (host.lanes ??= pack(host.ended.concat(host.running))) : [];
      return { name, actual, planned: this.#planned?.lanes.get(name) ?? [] };
    });
  }

  /** What makes a plan without units as long as the finished tasks really were. @param {FirstPlan} plan */
  #scaleOf(plan) {
    /** @type {number[]} */
    const lengths = [];
    plan.task.forEach((task, at) => (lengths[task] = plan.end[at] - plan.start[at]));
    const known = this.done.filter((bar) => lengths[bar.task] && !this.#divided.has(bar.task));
    const took = known.reduce((sum, bar) => sum + bar.end - bar.start, 0);
    return took && took / known.reduce((sum, bar) => sum + lengths[bar.task], 0);
  }
}
