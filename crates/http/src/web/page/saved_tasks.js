// A report's tasks, searched and filtered as the service would.

import { barsOf } from 'page/bars.js';

/** As in the service's `search.rs`. @param {string} text */
const folded = (text) => text.toLowerCase().replace(/[()\n]/g, ' ');

/** `x=1` is a whole word, so that it does not find `x=10`. @param {string} word */
function pattern(word) {
  const equals = word.indexOf('=');
  if (equals <= 0) return word;
  return equals === word.length - 1 ? ` ${word}` : ` ${word} `;
}

/** @param {ReportData} data */
export function savedTasks({ tasks, timeline }) {
  /** @type {Map<number, Bar[]> | undefined} */
  let bars;
  /** @type {string[] | undefined} */
  let lines;

  /** @param {number} position */
  function attemptsOf(position) {
    const all = () => [timeline.ended, timeline.running].flatMap((columns) => barsOf(columns, timeline.hosts));
    bars ??= Map.groupBy(all(), (bar) => bar.task);
    return bars.get(position) ?? [];
  }

  /** @param {number} position */
  const idAt = (position) => tasks.id[position] ?? tasks.label[position];

  /** @param {number} position @returns {TaskRow} */
  function row(position) {
    const attempts = attemptsOf(position);
    const state = tasks.state[position];
    const telling = attempts.findLast((bar) => bar.outcome === state) ?? attempts.at(-1);
    return {
      id: idAt(position),
      label: tasks.label[position],
      keywords: tasks.keywords[position],
      state,
      attempts: attempts.length,
      host: telling?.host ?? null,
      elapsed: telling ? telling.end - telling.start : null,
      reason: tasks.reasons[tasks.reason[position]],
    };
  }

  /** @param {URLSearchParams} query */
  function rows(query) {
    const [id, state, stage] = ['task', 'state', 'stage'].map((name) => query.get(name));
    const patterns = (folded(query.get('search') ?? '').match(/\S+/g) ?? []).map(pattern);
    if (patterns.length) lines ??= tasks.label.map((label, at) => folded(` ${label} ${tasks.keywords[at]} `));
    const matches = [...tasks.label.keys()].filter(
      (at) =>
        (id === null || idAt(at) === id) &&
        (state === null || tasks.state[at] === state) &&
        (stage === null || tasks.stage[at] === +stage) &&
        patterns.every((word) => lines?.[at].includes(word)),
    );
    const offset = Number(query.get('offset'));
    return { total: matches.length, rows: matches.slice(offset, offset + Number(query.get('limit') ?? 1)).map(row) };
  }

  /** Its command is not saved. @param {number | string} which A position or an id. */
  function task(which) {
    const position = typeof which === 'number' ? which : tasks.label.findIndex((_, at) => idAt(at) === which);
    if (position < 0) throw new Error(`The sweep has no task \`${which}\`.`);
    const { id, label, state } = row(position);
    return { position, sketch: { id, label, state, argv: [], attempts: attemptsOf(position) } };
  }

  return { rows, task };
}
