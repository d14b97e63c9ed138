// The pieces that views are made of.

import { h, viewSignal } from 'page/dom.js';
import { figure } from 'page/format.js';

/** @typedef {import('page/dom.js').Child | import('page/dom.js').Child[]} Content */

/** @param {string} title @param {Content} aside @param {Content[]} body */
export const card = (title, aside, ...body) =>
  h('section', { class: 'card' }, h('header', {}, h('h2', {}, title), aside), ...body);

/** @param {string} name @param {string} value @param {Content} detail */
export const tile = (name, value, detail = '') =>
  h('div', { class: 'tile' }, h('span', {}, name), h('strong', {}, value), h('small', {}, detail));

/** @param {string} state */
export const badge = (state) => h('span', { class: 'badge', 'data-state': state }, state);

/** @param {string} title @param {Content[]} advice */
export const empty = (title, ...advice) => h('div', { class: 'empty' }, h('strong', {}, title), h('p', {}, ...advice));

/** The service puts names and commands between backticks. @param {string} text */
export const prose = (text) => text.split('`').map((part, index) => (index % 2 ? h('code', {}, part) : part));

/** @param {Record<string, string>} entries The name of each colour, by what it stands for. */
export const legend = (entries) =>
  h(
    'ul',
    { class: 'legend' },
    Object.entries(entries).map(([meaning, name]) =>
      h('li', {}, h('i', { class: name, style: `--swatch: var(--${name})` }), meaning),
    ),
  );

/**
 * A heading that begins with `>` is of numbers, and one that ends with `?` is left out on narrow screens.
 * @param {string[]} headings @param {Content[][]} rows
 */
export function table(headings, rows) {
  const classes = headings.map((text) => `${text.startsWith('>') ? 'number' : ''} ${text.endsWith('?') ? 'wide' : ''}`);
  const head = headings.map((text, column) => h('th', { class: classes[column] }, text.replace(/^>|\?$/g, '')));
  const body = rows.map((row) =>
    h(
      'tr',
      {},
      row.map((cell, column) => h('td', { class: classes[column] }, cell)),
    ),
  );
  return h('div', { class: 'table' }, h('table', {}, h('thead', {}, h('tr', {}, head)), h('tbody', {}, body)));
}

/** @type {Count[]} */
const COUNTS = ['done', 'reused', 'skipped', 'failed', 'blocked', 'cancelled', 'running', 'waiting', 'postponed'];

/** How many tasks' worth is done of the divisible loads that have no result yet. @param {Counts} status */
export const partlyDone = ({ splits = [] }) => splits.reduce((sum, { share }) => sum + share, 0);

/** The sweep's one task, if that is a divisible load with no result yet. @param {Counts} status */
export const onlySplit = ({ total, splits }) => (total === 1 ? splits?.[0] : undefined);

/** @param {SplitProgress} split */
export const splitInWords = ({ done, total, unit }) => `${figure(done)} of ${figure(total)} ${unit}`;

/** @param {Counts} status */
export const countsInWords = (status) =>
  COUNTS.filter((name) => status[name])
    .map((name) => `${figure(status[name])} ${name}`)
    .concat(status.splits?.length === 1 ? `${splitInWords(status.splits[0])} done` : [])
    .join(' · ');

/** The counts, with what is done of divisible loads moved over from their tasks' states. @param {Counts} status */
function meterWidths(status) {
  let left = partlyDone(status);
  const widths = { ...status, done: status.done + left };
  for (const name of /** @type {Count[]} */ (['running', 'failed', 'cancelled', 'waiting'])) {
    const moved = Math.min(left, widths[name]);
    widths[name] -= moved;
    left -= moved;
  }
  return widths;
}

/** @param {Counts} status */
export function meter(status) {
  const widths = meterWidths(status);
  return h(
    'div',
    { class: 'meter', role: 'img', 'aria-label': countsInWords(status) },
    COUNTS.map((name) => h('i', { 'data-state': name, hidden: !widths[name], style: `flex-grow: ${widths[name]}` })),
  );
}

/**
 * Buttons of which one is pressed.
 * @template T @param {string} name @param {Record<string, T>} choices @param {T} first @param {(value: T) => void} choose
 */
export function switcher(name, choices, first, choose) {
  const buttons = Object.entries(choices).map(([text, value], index) => {
    const onclick = () => {
      buttons.forEach((button, other) => button.setAttribute('aria-pressed', `${other === index}`));
      choose(value);
    };
    return h('button', { type: 'button', 'aria-pressed': `${value === first}`, onclick }, text);
  });
  return h('div', { class: 'switcher', role: 'group', 'aria-label': name }, buttons);
}

/** @param {unknown} error */
export const complaint = (error) => prose(error instanceof Error ? error.message : `${error}`);

const DOUBLE_CLICK_MS = 500;
const DOUBLE_CLICK_PIXELS = 8;
/** @type {MouseEvent | null} The latest click that began an action. */
let lastClick = null;

/** Whether it is the second half of a double click, which lands on whatever the first has put there. @param {MouseEvent} click */
const isEcho = (click) =>
  click.detail > 0 &&
  lastClick !== null &&
  Math.hypot(click.clientX - lastClick.clientX, click.clientY - lastClick.clientY) < DOUBLE_CLICK_PIXELS &&
  (click.detail > 1 || click.timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MS);

/**
 * A button that waits for its work, and says so if that fails. A double click acts once, even if another button has
 * taken this one's place in between.
 * @param {string} text @param {() => unknown} work
 */
export function action(text, work, kind = '') {
  const onclick = async (/** @type {MouseEvent} */ click) => {
    const button = /** @type {HTMLElement} */ (click.currentTarget);
    if (button.ariaBusy || button.ariaDisabled || isEcho(click)) return;
    button.ariaBusy = 'true';
    if (click.isTrusted) {
      lastClick = click;
      button.ariaDisabled = 'true';
      setTimeout(() => (button.ariaDisabled = null), DOUBLE_CLICK_MS);
    }
    try {
      await work();
    } catch (error) {
      modal('That did not work', h('p', { role: 'alert' }, complaint(error)));
    }
    button.ariaBusy = null;
  };
  return h('button', { type: 'button', class: kind, onclick }, text);
}

/** @param {Content} title @param {Content[]} body */
export function modal(title, ...body) {
  const close = h('button', { type: 'button', onclick: () => dialog.close() }, 'Close');
  const heading = h('h2', {}, title);
  /** @type {HTMLDialogElement} */
  const dialog = h('dialog', { onclose: () => dialog.remove() }, h('header', {}, heading, close), ...body);
  dialog.ariaLabel = heading.textContent;
  viewSignal().addEventListener('abort', () => dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Shows text beside a point of its parent, or hides it. @param {HTMLElement} tip @param {string} text */
export function showTip(tip, text, x = 0, y = 0) {
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const room = (tip.parentElement?.clientWidth ?? 0) - tip.offsetWidth;
  tip.style.translate = `${Math.max(0, x + 14 < room ? x + 14 : x - 14 - tip.offsetWidth)}px ${y + 14}px`;
}
