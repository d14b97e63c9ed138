// Bars that read their fields from columns. Copying those out would box each number of a large sweep.

/** @implements {Bar} */
class ActualBar {
  /** @param {AttemptColumns} columns @param {number} at @param {string} host */
  constructor(columns, at, host) {
    this.columns = columns;
    this.at = at;
    this.host = host;
  }
  get task() {
    return this.columns.task[this.at];
  }
  get slots() {
    return this.columns.slots[this.at];
  }
  get outcome() {
    return this.columns.outcome[this.at];
  }
  get copy() {
    return this.columns.copy[this.at];
  }
  get assigned() {
    return this.columns.assigned[this.at];
  }
  get start() {
    return this.columns.start[this.at];
  }
  get end() {
    return this.columns.end[this.at];
  }
  get collected() {
    return this.columns.collected[this.at];
  }
  get yielded() {
    return this.columns.yielded[this.at];
  }
}

/** @param {AttemptColumns} columns @param {string[]} hosts @returns {Bar[]} */
export const barsOf = (columns, hosts) => columns.host.map((host, at) => new ActualBar(columns, at, hosts[host]));

/** @implements {Bar} */
export class PlannedBar {
  /** @param {FirstPlan} plan @param {number} at @param {number} scale Of the plan's lengths. */
  constructor(plan, at, scale) {
    this.plan = plan;
    this.at = at;
    this.scale = scale;
  }
  get task() {
    return this.plan.task[this.at];
  }
  get host() {
    return this.plan.hosts[this.plan.host[this.at]];
  }
  get slots() {
    return this.plan.slots[this.at];
  }
  get outcome() {
    return 'planned';
  }
  get copy() {
    return false;
  }
  get assigned() {
    return this.start;
  }
  get start() {
    return this.plan.made + this.plan.start[this.at] * this.scale;
  }
  get end() {
    return this.plan.made + this.plan.end[this.at] * this.scale;
  }
  get collected() {
    return this.end;
  }
  get yielded() {
    return 0;
  }
}
