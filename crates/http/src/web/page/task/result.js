// A task's parameters and values, and what its result was made from.

import { h } from 'page/dom.js';
import { prose, table } from 'page/parts.js';

/** @param {string} title @param {Record<string, string>} entries */
function pairs(title, entries) {
  const lines = Object.entries(entries).flatMap(([name, text]) => [h('dt', {}, name), h('dd', {}, text)]);
  return lines.length > 0 && h('section', {}, h('h3', {}, title), h('dl', { tabindex: lines.length > 20 && 0 }, lines));
}

/** @param {ResultDetail} detail */
export const valuesOf = ({ result, values }) => [
  h('div', { class: 'task-values' }, pairs('Parameters', result.params), pairs('Values', values)),
  result.unread && h('small', {}, prose(`Values may be missing: ${result.unread}.`)),
];

/** A hash is known by its start. @param {string} state */
const brief = (state) => state.replace(/\b([0-9a-f]{12})[0-9a-f]{20,}/g, '$1') || 'not set';

/** @param {ResultDetail} detail */
export function provenanceOf({ result: { version, commit, host, provenance } }) {
  const parts = provenance.map(({ kind, name, path, state }) => [
    kind,
    [h('code', {}, name), path && path !== name && h('small', {}, path)],
    h('code', { title: state }, brief(state)),
  ]);
  return (
    version &&
    h(
      'section',
      { class: 'task-provenance' },
      h('h3', {}, 'Provenance'),
      h(
        'p',
        {},
        'Version ',
        h('code', {}, version),
        host && `, made on ${host}`,
        commit && [' at commit ', h('code', { title: commit }, brief(commit))],
        '.',
      ),
      parts.length > 0 && table(['Made from', '', 'State'], parts),
    )
  );
}
