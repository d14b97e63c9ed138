// Retrying tasks, with the choices that `gleaner retry` has flags for.

import { h } from 'page/dom.js';
import { sentence } from 'page/format.js';
import { action, modal, prose } from 'page/parts.js';

/** The refusal's message, if the service wants to be told what to do about changed files. @param {unknown} error */
function questionIn(error) {
  const [message] = /** @type {{ errors?: Message[] }} */ (error).errors ?? [];
  return /--keep|--force/.test(message?.suggestion ?? '') ? message : null;
}

/** @param {Source} source @param {Retry} request @param {Message} question */
function ask(source, request, { message, suggestion = '' }) {
  const needsForce = suggestion.includes('--force');
  const isOfResults = suggestion.includes('--keep');
  /** @param {string} text @param {Retry} answer @param {string} kind */
  const choice = (text, answer, kind) =>
    action(text, () => retry(source, request.select, { ...request, ...answer }).then(() => dialog.close()), kind);
  const dialog = modal(
    isOfResults ? 'Some results are out of date' : 'Files are in the way',
    h('p', {}, prose(sentence(message.replace(`; ${suggestion}`, '')))),
    needsForce && h('p', {}, 'Running them again replaces files that were written or edited by something else.'),
    h(
      'div',
      { class: 'controls' },
      isOfResults
        ? [
            choice('Run them again', { rerun_changed: true, force: needsForce }, needsForce ? 'danger' : 'primary'),
            choice('Keep their results', { rerun_changed: false }, ''),
          ]
        : choice('Replace the files', { force: true }, 'danger'),
    ),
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
    const question = questionIn(error);
    if (!question || request.force) throw error;
    ask(source, request, question);
  }
}
