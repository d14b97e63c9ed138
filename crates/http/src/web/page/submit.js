// A new sweep: its draft is checked as it is typed, previewed on request, and submitted.

import { Disconnection, Refusal, ask } from 'page/api.js';
import { h, patch, viewSignal } from 'page/dom.js';
import * as drafts from 'page/draft.js';
import { draftEditor } from 'page/editor.js';
import { bytes, clock, counted, dayOf, duration, sentence, timeOfDay, zoneName } from 'page/format.js';
import { action, card, modal, prose, table } from 'page/parts.js';
import { previewPanel } from 'page/preview.js';
import { ANSWERS } from 'page/retry.js';

const TYPING_MS = 400;
const HOSTS_NAMED = 6;
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
/** The button for each answer to the service's question. @type {Record<Decision, string>} */
const BUTTONS = {
  rerun_changed: 'Submit, and run them again',
  rerun_changed_and_force: 'Submit, run them again, and lose your edits',
  keep: 'Submit, and keep their results',
  force: 'Submit, and replace those files',
};

/** The service would take a relative folder for one of uploaded files. @param {Draft} draft */
function folderOf({ base, folder }) {
  const typed = folder.trim();
  if (/^(\/|~$|~\/)/.test(typed)) return typed;
  return base ? `${base}/${typed}` : null;
}

/** @param {Draft} draft */
function submissionOf(draft) {
  const folder = folderOf(draft);
  const documents = folder ? draft.documents.filter(({ text }) => text.trim()) : [];
  return {
    sweep: {
      xml: documents.find(({ name }) => !name)?.text,
      documents: documents.filter(({ name }) => name).map(({ name, text }) => ({ name, text })),
      folder: folder ?? '/',
    },
    name: draft.name.trim() || undefined,
    deadline: draft.deadline.trim() || undefined,
    zone: ZONE,
  };
}

/** @param {'folder' | 'name' | 'deadline'} name @param {string} title @param {() => void} edited */
function draftField(name, title, edited) {
  const input = h('input', { name, spellcheck: 'false', autocapitalize: 'off', autocomplete: 'off' });
  const note = h('small', { id: `about-${name}`, role: 'status' });
  input.setAttribute('aria-describedby', note.id);
  input.addEventListener('input', () => {
    drafts.ownDraft()[name] = input.value;
    drafts.draftChanged();
    edited();
  });
  return {
    node: h('div', {}, h('label', {}, title, input), note),
    /** @param {string} placeholder */
    fill: (placeholder) => Object.assign(input, { value: drafts.ownDraft()[name], placeholder }),
    /** @param {Message | null} error @param {string} words What its value means, if it is not at fault. */
    comment(error, words, isWarning = false) {
      input.ariaInvalid = `${Boolean(error)}`;
      note.className = error ? 'wrong' : isWarning ? 'doubtful' : '';
      patch(note, prose(error ? sentence(error.message) : words));
    },
  };
}

/** @param {DraftCheck} check */
function deadlineInWords({ at, deadline }) {
  if (deadline === null) return `A time of day is read in your zone, ${zoneName(at)}.`;
  const due = Math.round(at + deadline);
  const when = `${dayOf(due)} ${timeOfDay(due)} ${zoneName(due)}`;
  return deadline < 0 ? `${when} has passed already.` : `${when}, in ${duration(deadline)}.`;
}

/** @param {string[]} hosts */
const hostsInWords = (hosts) =>
  `${counted(hosts.length, 'host')} (${hosts.slice(0, HOSTS_NAMED).join(', ')}${hosts.length > HOSTS_NAMED ? ', …' : ''})`;

/** The drafts that are set aside or submitted. @param {() => void} restored */
function earlierPanel(restored) {
  const list = h('div');
  const node = card('Earlier drafts', '', list);
  node.hidden = true;

  /** @param {ListedDraft} listed */
  function confirmDiscard({ id, excerpt }) {
    const discard = () => drafts.discardDraft(id).then(() => dialog.close() ?? update());
    const dialog = modal(
      'Discard this draft?',
      h('p', {}, h('code', {}, excerpt)),
      action('Discard it', discard, 'danger'),
    );
  }

  /** @param {ListedDraft} listed */
  const row = (listed) => [
    [
      [listed.name, ...listed.files].filter(Boolean).join(', ') || 'Pasted text',
      h('small', {}, `${listed.submitted ? 'submitted' : 'saved'} ${clock(listed.saved, 0)} · ${bytes(listed.size)}`),
    ],
    h('code', { class: 'whole' }, listed.excerpt),
    h(
      'div',
      { class: 'controls' },
      action('Restore', () => drafts.restoreDraft(listed.id).then(restored)),
      action('Discard', () => confirmDiscard(listed)),
    ),
  ];

  async function update() {
    const earlier = await drafts.earlierDrafts();
    node.hidden = !earlier.length;
    patch(list, table(['Draft', 'Its first task?', ''], earlier.map(row)));
  }

  return { node, update };
}

/** @returns {View} */
export function submitView() {
  const editor = draftEditor(edited, showDraft);
  const folder = draftField('folder', 'Folder', edited);
  const name = draftField('name', 'Name', edited);
  const deadline = draftField('deadline', 'Deadline', edited);
  const verdict = h('div', { class: 'messages', role: 'status' });
  const outcome = h('div', { class: 'messages', role: 'status' });
  const unsaved = h('p', { class: 'notice error', role: 'alert', hidden: true });
  const submitButton = action('Submit', () => attempt(submitAfresh), 'primary');
  const preview = previewPanel();
  const earlier = earlierPanel(showDraft);
  const signal = viewSignal();
  /** It counts changes, so that an answer about an older draft is passed over. */
  let edition = 0;
  let timer = 0;
  /** @type {DraftCheck | null} The check that is on the screen. */
  let shown = null;
  /** What the user has answered to refusals of the draft as it is. */
  let decided = {};
  /** Whether `refresh` has to check the draft and list the earlier ones, as it does once the service is back. */
  let isStale = true;
  document.title = 'New sweep · gleaner';

  /** @param {string} host */
  const enableButton = (host) =>
    action(`Enable ${host}`, () => ask(`/hosts/${encodeURIComponent(host)}/enable`, {}).then(edited));

  /** The page's own buttons come before the service's advice, which is for a terminal. @param {Message} message */
  function remediesFor({ suggestion = '', decisions = [] }) {
    const host = suggestion.match(/`gleaner host enable (.+?)`/)?.[1];
    const buttons = decisions.map((decision) =>
      action(BUTTONS[decision], () => attempt(() => submit(ANSWERS[decision]))),
    );
    return host ? [enableButton(host), ...buttons] : buttons;
  }

  /** @param {Message} message @param {string} kind */
  function notice(message, kind) {
    // The service adds a hash to the name of each document.
    const text = message.message.replace(/ \([0-9a-f]{6}\)/g, '');
    const remedies = remediesFor(message);
    if (!remedies.length) return h('p', { class: `notice ${kind}` }, editor.placeOf(message), ' ', prose(text));
    return h(
      'div',
      { class: `notice ${kind}` },
      h('p', {}, editor.placeOf(message), ' ', prose(sentence(text.replace(`; ${message.suggestion}`, '')))),
      h('div', { class: 'controls' }, remedies, h('small', {}, prose(`In a terminal, ${message.suggestion}.`))),
    );
  }

  /** @param {DraftCheck} check */
  function showCheck(check) {
    const { sweep, errors, joins } = check;
    const title = drafts.ownDraft().name.trim();
    shown = check;
    folder.comment(check.folder_error, `Paths and outputs are relative to \`${check.folder}\`.`);
    name.comment(check.name_error, joins ? `The sweep \`${title}\` is live, so these tasks would join it.` : '', joins);
    deadline.comment(check.deadline_error, deadlineInWords(check), (check.deadline ?? 0) < 0);
    submitButton.textContent = joins ? `Add to ${title}` : 'Submit';
    patch(
      verdict,
      errors.map((error) => notice(error, 'error')),
      sweep &&
        h(
          'p',
          { class: 'notice valid' },
          `No errors in the XML: ${counted(sweep.tasks, 'task')} on ${hostsInWords(sweep.hosts)}.`,
        ),
      sweep?.warnings.map((warning) => notice(warning, 'warning')),
      sweep?.drained.map(({ id, drained_as: host }) => {
        const suggestion = `\`gleaner host enable ${host}\` ends that`;
        return notice({ message: `\`${id}\` is drained, and would get no task`, suggestion }, 'warning');
      }),
    );
  }

  /** Gives whether the draft is without fault, and is still as it was checked. */
  async function check() {
    const checked = edition;
    const found = /** @type {DraftCheck} */ (await ask('/draft/check', submissionOf(drafts.ownDraft())));
    if (checked !== edition) return false;
    if (!folderOf(drafts.ownDraft())) found.folder_error = { message: 'give the folder’s whole path' };
    showCheck(found);
    return Boolean(found.sweep && !found.name_error && !found.deadline_error);
  }

  /** Shows a refusal beside the buttons. @param {() => Promise<unknown>} work */
  async function attempt(work) {
    const attempted = edition;
    await work().catch((error) => {
      if (error instanceof Disconnection) {
        isStale = true;
        // The verdict may be about an older text.
        patch(verdict);
      }
      const errors = error instanceof Refusal ? error.errors : [{ message: `${error}` }];
      if (attempted === edition)
        patch(
          outcome,
          errors.map((message) => notice(message, 'error')),
        );
    });
  }

  /** Says so if it is not. */
  async function isReady() {
    patch(outcome);
    if (await check()) return true;
    const words = drafts.hasText(drafts.ownDraft())
      ? 'Mend what is marked above first.'
      : 'Paste or open a sweep first.';
    patch(outcome, h('p', { class: 'notice error' }, words));
    return false;
  }

  async function foresee() {
    const foreseen = edition;
    preview.node.hidden = true;
    if (!(await isReady())) return;
    patch(outcome, h('p', { class: 'notice calm' }, 'Measuring the hosts, which takes some seconds…'));
    const { forecast, plan } = /** @type {DraftPreview} */ (
      await ask('/draft/preview', submissionOf(drafts.ownDraft()))
    );
    if (foreseen !== edition) return;
    /** @param {Message} warning */
    const isNews = ({ message, suggestion }) =>
      !shown?.sweep?.warnings.some((known) => known.message === message) &&
      !shown?.sweep?.drained.some((host) => suggestion?.includes(`enable ${host.drained_as}\``));
    patch(
      outcome,
      forecast.warnings.filter(isNews).map((warning) => notice(warning, 'warning')),
    );
    preview.update(forecast, plan);
    preview.node.scrollIntoView({ block: 'nearest' });
  }

  async function submit(decision = {}) {
    decided = { ...decided, ...decision };
    const expected = submitButton.textContent;
    if (!(await isReady())) return;
    if (shown?.joins && submitButton.textContent !== expected) {
      const words = `Nothing was submitted, as a live sweep has that name. Press ${submitButton.textContent}, or change the name.`;
      return patch(outcome, h('p', { class: 'notice warning' }, words));
    }
    const submitted = edition;
    const status = /** @type {SweepStatus} */ (
      await ask('/sweeps', { ...submissionOf(drafts.ownDraft()), ...decided })
    );
    // What was typed meanwhile is not submitted, and stays.
    if (submitted === edition) await drafts.finishDraft();
    if (!signal.aborted) location.hash = `/sweeps/${status.number}`;
  }

  function submitAfresh() {
    decided = {};
    return submit();
  }

  function edited() {
    edition += 1;
    decided = {};
    preview.node.hidden = true;
    patch(outcome);
    clearTimeout(timer);
    timer = setTimeout(() => attempt(check), TYPING_MS);
  }

  function showDraft() {
    editor.show();
    folder.fill(drafts.ownDraft().base || '/path/to/the/sweep');
    name.fill('optional');
    deadline.fill('8h, or fri 17:00');
    patch(verdict);
    edited();
    attempt(earlier.update);
  }

  const form = card(
    'XML',
    editor.controls,
    h(
      'div',
      { class: 'stack' },
      unsaved,
      editor.node,
      verdict,
      h('div', { class: 'fields' }, folder.node, name.node, deadline.node),
      outcome,
      h(
        'div',
        { class: 'controls' },
        action('Forecast and plan', () => attempt(foresee)),
        submitButton,
        h('small', {}, 'A forecast measures the hosts, and runs no task.'),
      ),
    ),
  );
  form.hidden = true;

  async function refresh() {
    await drafts.resumeDraft();
    if (form.hidden) {
      form.hidden = false;
      isStale = false;
      showDraft();
    }
    await drafts.saveDraft();
    const error = drafts.whyUnsaved();
    unsaved.hidden = !error;
    patch(
      unsaved,
      'This draft is not saved, so keep this tab open. ',
      !(error instanceof Disconnection) && error && prose(sentence(error.message)),
    );
    await ask('/sweeps?over=0').catch((failure) => {
      isStale = true;
      throw failure;
    });
    if (isStale) {
      isStale = false;
      edited();
      await earlier.update();
    }
    return 2;
  }

  const heading = h('div', { class: 'heading' }, h('h1', {}, 'New sweep'));
  return { node: h('div', { class: 'stack draft' }, heading, form, preview.node, earlier.node), refresh };
}
