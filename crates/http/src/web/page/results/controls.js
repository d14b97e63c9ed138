// The controls that the results' cards share. Each is drawn again from the choices, and so holds no state of its own.

import { h, patch } from 'page/dom.js';

/** @typedef {import('page/results/choices.js').Choices} Choices */

/** A labelled menu. @param {string} label @param {(value: string) => void} choose */
export function menu(label, choose) {
  /** @type {HTMLSelectElement} */
  const select = h('select', { onchange: () => choose(select.value) });
  const node = h('label', { class: 'menu' }, h('span', {}, label), select);
  /** An empty name is shown as "nothing". @param {string[]} names @param {string} chosen */
  function show(names, chosen) {
    patch(
      select,
      names.map((name) => h('option', { value: name }, name || 'nothing')),
    );
    if (select.value !== chosen) select.value = chosen;
    node.hidden = !names.length;
  }
  return { node, show };
}

/** A button that is pressed or not. @param {string} text @param {boolean} isPressed @param {() => void} onclick */
export const toggle = (text, isPressed, onclick) =>
  h('button', { type: 'button', 'aria-pressed': `${isPressed}`, onclick }, text);

/** @param {string} name @param {import('page/dom.js').Child[]} buttons */
export const toggles = (name, buttons) => h('div', { class: 'switcher', role: 'group', 'aria-label': name }, buttons);

/** Makes an axis logarithmic or not. @param {string} text @param {import('page/results/scales.js').Axis} axis @param {Choices} choices */
export const logToggle = (text, { column, isLog, mayBeLog }, choices) =>
  mayBeLog && toggle(text, isLog, () => choices.set(`scale.${column.heading}`, isLog ? 'linear' : 'log'));

/** The column that the user has chosen for `key`, or else the first. @param {Choices} choices @param {string} key @param {Column[]} columns */
export const chosenAmong = (choices, key, columns) =>
  /** @type {Column | undefined} */ (columns.find(({ heading }) => heading === choices.get(key)) ?? columns[0]);

/** @param {Column[]} columns */
export const headingsOf = (columns) => columns.map(({ heading }) => heading);
