// Retrying tasks, with the choices that `gleaner retry` has flags for.

import { h } from 'page/dom.js';
import { sentence } from 'page/format.js';
import { action, modal, prose } from 'page/parts.js';

/** What a request has to add, for each answer to the service's question. @type {Record<Decision, Retry>} */
export const ANSWERS = {
  rerun_changed: { rerun_changed: true },
  rerun_changed_and_force: { rerun_changed: true, force: true },
  keep: { rerun_changed: false },
  force: { force: true },
};
/** Each answer's button, and its kind. @type {Record<Decision, [string, string]>} */
const BUTTONS = {
  rerun_changed: ['Run them again', 'primary'],
  rerun_changed_and_force: ['Run them again, and lose your edits', 'danger'],
  keep: ['Keep their results', ''],
  force: ['Replace the files', 'danger'],
};

/** @param {Source} source @param {Retry} request @param {Message} question */
function ask(source, request, { message, suggestion = '', decisions = [] }) {
  /** @param {Decision} decision */
  function button(decision) {
    const [text, kind] = BUTTONS[decision];
    const answer = () => retry(source, request.select, { ...request, ...ANSWERS[decision] });
    return action(text, () => answer().then(() => dialog.close()), kind);
  }
  const dialog = modal(
    decisions.includes('keep') ? 'Some results are out of date' : 'Files are in the way',
    h('p', {}, prose(sentence(message.replace(`; ${suggestion}`, '')))),
    h('div', { class: 'controls' }, decisions.map(button)),
    h('p', {}, h('small', {}, prose(`With \`gleaner retry\`: ${suggestion}.`))),
  );
}

/** Retries those tasks, or all. If the service asks first, so does the page. @param {Source} source
 * @param {Retry['select']} [select] @param {Retry} [options] */
export async function retry(source, select, options) {
  const request = { ...options, select };
  try {
    await source.steer?.('retry', request);
  } catch (error) {
    const question = /** @type {{ errors?: Message[] }} */ (error).errors?.find(({ decisions }) => decisions);
    if (!question) throw error;
    ask(source, request, question);
  }
}
