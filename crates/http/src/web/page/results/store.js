// A sweep's results, a column at a time. Only the rows that have changed are read again.

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const INFINITE = /^[+-]?inf(inity)?$/i;
/** The states in which a task may have values. */
const ENDED = ['done', 'reused', 'failed', 'cancelled', 'skipped'];

/** The number that `gleaner results` takes the text for, or else NaN. @param {string} text */
export function numberIn(text) {
  const bare = (text.endsWith('%') ? text.slice(0, -1) : text).trim();
  if (DECIMAL.test(bare)) return Number(bare);
  if (INFINITE.test(bare)) return bare[0] === '-' ? -Infinity : Infinity;
  return NaN;
}

/** Whether the text says NaN, which counts as a number in a mean and as nothing in an order. @param {string} text */
export const saysNaN = (text) => /^\s*[+-]?nan\s*%?$/i.test(text);

/** The rows of one revision of a sweep. */
export class TaskRows {
  /** @type {Map<string, Cells>} */
  own = new Map();
  /** @type {Map<string, Cells>} */
  params = new Map();
  /** @type {Map<string, Cells>} */
  values = new Map();

  /** @param {number} length @param {number} origin When the sweep was submitted. */
  constructor(length, origin) {
    this.length = length;
    this.origin = origin;
    this.isRead = new Uint8Array(length);
  }

  /** One of gleaner's own columns. @param {string} name */
  cells(name) {
    return this.#cellsIn(this.own, name);
  }

  /** @param {Map<string, Cells>} columns @param {string} name */
  #cellsIn(columns, name) {
    const { length } = this;
    const cells = columns.get(name) ?? { texts: Array(length).fill(null), numbers: new Float64Array(length).fill(NaN) };
    columns.set(name, cells);
    return cells;
  }

  /** @param {ResultColumns} page */
  add({ positions, texts, figures, params, values }) {
    // An edit has made the sweep longer meanwhile, and its next revision has these rows.
    if (positions.some((position) => position >= this.length)) return;
    for (const cells of [...this.params.values(), ...this.values.values()]) {
      for (const position of positions) {
        cells.texts[position] = null;
        cells.numbers[position] = NaN;
      }
    }
    for (const column of texts) put(this.cells(column.name), column, positions, column.name === 'task');
    for (const column of params) put(this.#cellsIn(this.params, column.name), column, positions, true);
    for (const column of values) put(this.#cellsIn(this.values, column.name), column, positions, true);
    for (const [name, column] of Object.entries(figures)) {
      const { numbers } = this.cells(name);
      positions.forEach((position, index) => (numbers[position] = column[index] ?? NaN));
    }
    for (const position of positions) this.isRead[position] = 1;
  }
}

/** @param {Cells} cells @param {TextColumn} column @param {number[]} positions @param {boolean} hasNumbers */
function put(cells, column, positions, hasNumbers) {
  const texts = [null, ...column.texts];
  const numbers = texts.map((text) => (hasNumbers && text !== null ? numberIn(text) : NaN));
  positions.forEach((position, index) => {
    cells.texts[position] = texts[column.codes[index]];
    cells.numbers[position] = numbers[column.codes[index]];
  });
}

export class ResultStore {
  tasks = new TaskRows(0, 0);
  /** @type {string[]} The values that `gleaner results` would show. */
  shared = [];
  /** @type {Set<string>} All that have been seen. */
  valueNames = new Set();
  /** It goes up whenever the rest changes. */
  version = 0;
  #revision = -1;
  /** @type {number | null} */
  #after = null;
  /** @type {Set<string>} The values that every row has been read for. */
  #read = new Set();
  /** @type {Promise<unknown>} */
  #latest = Promise.resolve();

  /**
   * Catches up with the sweep, once any earlier call has. `progress` is called after each page.
   * @param {ResultSource} source @param {string[]} named Values to read besides the shared ones.
   * @param {(read: number, total: number) => void} progress
   */
  update(source, named, progress) {
    const update = () => this.#update(source, named, progress);
    return (this.#latest = this.#latest.then(update, update));
  }

  /** @param {ResultSource} source @param {string[]} named @param {(read: number, total: number) => void} progress */
  async #update(source, named, progress) {
    const changes = await source.changes(this.#after);
    const outcomes = changes.outcomes.flatMap(({ outcome, count }) => Array(count).fill(outcome));
    const isSame = changes.revision === this.#revision && outcomes.length === this.tasks.length;
    const tasks = isSame ? this.tasks : new TaskRows(outcomes.length, changes.at);
    const known = tasks.cells('outcome').texts;
    const hasRun = new Set(changes.ended);
    /** @param {number} position */
    const differs = (position) => outcomes[position] !== known[position] || hasRun.has(position);

    if (outcomes.some((_, position) => differs(position))) {
      const names = await source.names();
      this.shared = names.shared_values;
      if (!isSame) this.valueNames.clear();
      names.value_names.forEach((name) => this.valueNames.add(name));
    }
    const wanted = new Set([...this.shared, ...named, ...(isSame ? this.#read : [])]);
    const hasNewValues = wanted.size > this.#read.size;
    const stale = d3.range(tasks.length).filter((at) => differs(at) || (hasNewValues && ENDED.includes(outcomes[at])));

    // The rows of an earlier revision stay in sight until all of the new ones are here.
    if (!this.tasks.length) this.tasks = tasks;
    let read = 0;
    for await (const page of stale.length ? source.rows(stale, [...wanted]) : []) {
      tasks.add(page);
      page.value_names.forEach((name) => this.valueNames.add(name));
      this.version++;
      read += page.positions.length;
      progress(read, stale.length);
    }
    if (this.tasks !== tasks) this.version++;
    this.tasks = tasks;
    this.#revision = changes.revision;
    this.#after = changes.next;
    this.#read = wanted;
  }
}
