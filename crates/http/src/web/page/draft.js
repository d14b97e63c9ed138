// This tab's draft. The service keeps it, so that it outlasts the tab and the port. No two tabs write to one draft.

import { Refusal, ask, request, startFolder } from 'page/api.js';

/** The tab has its own copy of a draft with fewer letters than this, for a reload that comes before it is saved. */
const LONGEST_COPY = 1e6;
/** A tab that is being reloaded lets go of its draft within this time. */
const HANDOVER_MS = 1000;
const BETWEEN_SAVES_MS = 300;

/** @returns {Draft} */
export const blankDraft = () => ({
  documents: [{ name: '', text: '', edited: false }],
  base: startFolder(),
  folder: '',
  name: '',
  deadline: '',
  submitted: false,
});

/** @param {Draft} draft */
export const hasText = (draft) => draft.documents.some(({ text }) => text.trim());

let id = '';
let draft = blankDraft();
let letGo = () => {};
let isUnsaved = false;
let isWriting = false;
let isCopied = true;
let saving = Promise.resolve();
/** @type {Error | null} */
let saveError = null;
/** @type {Promise<void> | null} */
let resumed = null;

export const ownDraft = () => draft;

/** Why the draft is not saved, if the last try has failed. */
export const whyUnsaved = () => saveError;

/** Gives false if the draft's lock is not granted. @param {string} wanted @param {LockOptions} options */
const lock = (wanted, options) =>
  new Promise((answer) => {
    /** @param {Lock | null} granted */
    const hold = (granted) => {
      if (!granted) return answer(false);
      letGo();
      id = wanted;
      answer(true);
      return new Promise((release) => (letGo = () => release(null)));
    };
    navigator.locks.request(`draft ${wanted}`, options, hold).catch(() => answer(false));
  });

/** Takes a draft for this tab. Gives false if another has it. @param {string} wanted */
const claim = async (wanted) =>
  (await lock(wanted, { ifAvailable: true })) || lock(wanted, { signal: AbortSignal.timeout(HANDOVER_MS) });

const claimNew = () => lock(crypto.randomUUID(), {});

function copyToTab() {
  isCopied = draft.documents.reduce((letters, { text }) => letters + text.length, 0) < LONGEST_COPY;
  sessionStorage.setItem('draft', JSON.stringify({ id, copy: isCopied ? draft : null }));
}

async function resume() {
  const { id: former, copy } = JSON.parse(sessionStorage.getItem('draft') ?? '{}');
  /** @param {unknown} error */
  const unlessDiscarded = (error) => (error instanceof Refusal && error.status === 404 ? null : Promise.reject(error));
  const found = former && (copy ?? (await ask(`/drafts/${former}`).catch(unlessDiscarded)));
  // A duplicate of a tab goes on with a copy.
  if (!found || !(await claim(former))) await claimNew();
  draft = found && hasText(found) ? found : { ...(found || blankDraft()), base: startFolder() };
  copyToTab();
}

/** Takes up the draft that this tab had before it was reloaded. Call it before any other function. */
export function resumeDraft() {
  resumed ??= resume().catch((error) => {
    resumed = null;
    throw error;
  });
  return resumed;
}

async function write() {
  if (!isUnsaved) return;
  isUnsaved = false;
  isWriting = true;
  try {
    await (hasText(draft) ? request(`/drafts/${id}`, draft, 'PUT') : discardDraft(id));
    saveError = null;
  } catch (error) {
    isUnsaved = true;
    saveError = /** @type {Error} */ (error);
  }
  isWriting = false;
}

/** Saves what is not saved yet. Saves follow one another, so that an older one cannot come last. */
export const saveDraft = () => (saving = saving.then(write));

/** Call it after each change to the draft. */
export function draftChanged() {
  if (!isUnsaved) setTimeout(saveDraft, BETWEEN_SAVES_MS);
  isUnsaved = true;
  copyToTab();
}

/** Leaves the draft among the earlier ones, or fails. @param {() => Promise<unknown>} claimNext @param {Draft} next */
async function moveOn(claimNext, next) {
  isUnsaved = true;
  await saveDraft();
  if (saveError) throw saveError;
  await claimNext();
  draft = next;
  draftChanged();
}

/** Sets the draft aside, and goes on with another. @param {Draft} next */
export const beginDraft = (next) => moveOn(claimNew, next);

/** Sets the draft aside, and goes on with an earlier one. @param {string} wanted */
export async function restoreDraft(wanted) {
  const found = /** @type {Draft} */ (await ask(`/drafts/${wanted}`));
  await moveOn(async () => (await claim(wanted)) || claimNew(), { ...found, submitted: false });
}

/** The next draft has the same folder. Its name would add it to the sweep that was just submitted, so that goes. */
export async function finishDraft() {
  const { base, folder } = draft;
  Object.assign(draft, { submitted: true, name: '' });
  isUnsaved = true;
  // The sweep has the text by now, so a failure loses nothing.
  await saveDraft();
  await claimNew();
  draft = { ...blankDraft(), base, folder };
  draftChanged();
}

/** @param {string} unwanted */
export const discardDraft = (unwanted) => request(`/drafts/${unwanted}`, undefined, 'DELETE');

/** Those that no tab is at work on. */
export async function earlierDrafts() {
  const { drafts } = /** @type {{ drafts: ListedDraft[] }} */ (await ask('/drafts'));
  const { held = [] } = await navigator.locks.query();
  return drafts.filter((listed) => held.every(({ name }) => name !== `draft ${listed.id}`));
}

addEventListener('beforeunload', (event) => {
  if (hasText(draft) && (saveError || (!isCopied && (isUnsaved || isWriting)))) event.preventDefault();
});
