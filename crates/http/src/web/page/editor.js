// The draft's XML: its files, the field in which one of them is edited, and the ways in which text gets there.

import { ask } from 'page/api.js';
import { h, patch, viewSignal } from 'page/dom.js';
import { beginDraft, blankDraft, draftChanged, hasText, ownDraft } from 'page/draft.js';
import { action, complaint, modal } from 'page/parts.js';

const EXAMPLE = `<apst>
  <tasks>
    <sweep>
      <param name="x" range="1..12"/>
      <task id="square-{x}" shell="sleep 2; echo $(( {x} * {x} ))" cost="2s"/>
    </sweep>
  </tasks>
</apst>
`;
const KEPT = 'What you have now is kept under Earlier drafts.';

/** @param {DraftDocument} document */
const titleOf = ({ name }) => name || 'Pasted text';

/**
 * Gives the answer that is chosen, or null.
 * @param {string} title @param {string} words @param {string[]} answers @returns {Promise<string | null>}
 */
const choose = (title, words, answers) =>
  new Promise((answer) => {
    const buttons = answers.map((text) => h('button', { type: 'button', onclick: () => dialog.close(text) }, text));
    const dialog = modal(title, h('p', {}, words), h('div', { class: 'controls' }, buttons));
    dialog.addEventListener('close', () => answer(dialog.returnValue || null));
  });

/** The service turns the bytes into text, so that they are read as `gleaner check` reads them. @param {File} file */
async function read(file) {
  const { text } = /** @type {{ text: string }} */ (
    await ask(`/draft/text?name=${encodeURIComponent(file.name)}`, file)
  );
  if (!/^\s*[<{]/.test(text))
    throw new Error(`\`${file.name}\` is not a sweep’s XML. Tables and inputs are read from the sweep’s folder.`);
  return { name: file.name, text, edited: false };
}

/** Each that is opened takes the place of one of its name. @param {DraftDocument[]} old @param {DraftDocument[]} opened */
function merged(old, opened) {
  const renewed = old.map((document) => opened.find(({ name }) => name === document.name) ?? document);
  return [...renewed.filter(({ text }) => text.trim()), ...opened.filter((document) => !renewed.includes(document))];
}

/** @param {() => void} edited @param {() => void} replaced It is called when the draft has become another. */
export function draftEditor(edited, replaced) {
  let position = 0;
  const tabs = h('div', { class: 'controls files' });
  const field = h('textarea', {
    'aria-label': 'The sweep’s XML',
    placeholder: 'Paste a sweep’s XML here, or drop its files. Several files merge.',
    wrap: 'off',
    spellcheck: 'false',
    autocapitalize: 'off',
    autocomplete: 'off',
  });
  field.addEventListener('input', () => {
    Object.assign(ownDraft().documents[position], { text: field.value, edited: true });
    draftChanged();
    edited();
  });

  /** Shows one of the draft's documents. */
  function show(wanted = 0) {
    const { documents } = ownDraft();
    position = wanted;
    field.value = documents[position].text;
    tabs.hidden = documents.every(({ name }) => !name);
    const buttons = documents.map((document, index) =>
      h(
        'button',
        { type: 'button', 'aria-pressed': `${index === position}`, onclick: () => show(index) },
        titleOf(document),
      ),
    );
    patch(
      tabs,
      h('div', { class: 'switcher', role: 'group', 'aria-label': 'Files' }, buttons),
      documents.length > 1 && action(`Leave out ${titleOf(documents[position])}`, leaveOut, 'link'),
    );
  }

  /** @param {DraftDocument[]} documents @param {boolean} keepsOld The draft as it is goes among the earlier ones. */
  async function change(documents, keepsOld) {
    if (keepsOld) await beginDraft({ ...ownDraft(), documents });
    else ownDraft().documents = documents;
    draftChanged();
    replaced();
  }

  /** Another sweep has the same folder, but not the name or the deadline. @param {DraftDocument[]} documents */
  async function beginWith(documents) {
    const { base, folder } = ownDraft();
    await beginDraft({ ...blankDraft(), base, folder, documents });
    replaced();
  }

  function leaveOut() {
    const { documents } = ownDraft();
    const rest = documents.filter((_, index) => index !== position);
    return change(rest, documents[position].edited);
  }

  async function showExample() {
    const documents = [{ name: '', text: EXAMPLE, edited: false }];
    if (!hasText(ownDraft())) return change(documents, false);
    if (await choose('Start from the example?', KEPT, ['Start a new draft'])) await beginWith(documents);
  }

  /** @param {File[]} files */
  async function open(files) {
    const twice = files.find((file, index) => files.findIndex(({ name }) => name === file.name) < index);
    if (twice) throw new Error(`Two of those files are called \`${twice.name}\`; rename one.`);
    const opened = await Promise.all(files.map(read));
    const names = opened.map(({ name }) => name).join(', ');
    const { documents } = ownDraft();
    const again = documents.filter(({ name }) => opened.some((document) => document.name === name));
    if (hasText(ownDraft()) && !again.length) {
      const answers = ['Add to this draft', 'Start a new draft'];
      const answer = await choose(`Open ${names}`, `If you start a new draft, w${KEPT.slice(1)}`, answers);
      if (!answer) return;
      if (answer === answers[1]) return beginWith(opened);
    }
    const changed = again.filter((document) => document.edited).map(titleOf);
    const question = `You have changed ${changed.join(', ')} here. ${KEPT}`;
    if (changed.length && !(await choose(`Open ${names} again?`, question, ['Open it again']))) return;
    await change(merged(documents, opened), changed.length > 0);
  }

  /** @param {FileList | null | undefined} files */
  const openOrComplain = (files) =>
    open([...(files ?? [])]).catch((error) => modal('Nothing was opened', h('p', { role: 'alert' }, complaint(error))));

  const picker = h('input', { type: 'file', accept: '.xml,.dax,.json', multiple: true, hidden: true });
  picker.addEventListener('change', async () => {
    if (picker.files?.length) await openOrComplain(picker.files);
    // Otherwise, choosing the same file again would be no change.
    picker.value = '';
  });
  // A file that is dropped anywhere else would take the page's place.
  const signal = viewSignal();
  /** @param {DragEvent} event */
  const hasFiles = (event) => event.dataTransfer?.types.includes('Files');
  addEventListener('dragover', (event) => hasFiles(event) && event.preventDefault(), { signal });
  /** @param {DragEvent} event */
  const drop = (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    openOrComplain(event.dataTransfer?.files);
  };
  addEventListener('drop', drop, { signal });

  /** The position of the document that a message is about, or -1. @param {Message} message */
  function positionOf({ file = '' }) {
    const name = /^\(xml \w+\)$/.test(file) ? '' : file.match(/^(.+) \(\w{6}\)$/)?.[1];
    return ownDraft().documents.findIndex((document) => document.name === name);
  }

  /** @param {Message} message */
  function goTo(message) {
    const { line = 1, column = 1 } = message;
    if (positionOf(message) !== position) show(positionOf(message));
    const lines = field.value.split('\n', line);
    const end = lines.join('\n').length;
    field.focus();
    field.setSelectionRange(end - (lines.at(-1)?.length ?? 0) + column - 1, end);
    field.scrollTop = (line - 4) * parseFloat(getComputedStyle(field).lineHeight);
  }

  /** Where a message points, as a link if that is in the draft. @param {Message} message */
  function placeOf(message) {
    const document = ownDraft().documents[positionOf(message)];
    if (!message.line) return null;
    if (!document) return `${message.file}:${message.line}`;
    const text = document.name ? `${document.name}, line ${message.line}` : `Line ${message.line}`;
    return h('button', { type: 'button', class: 'link', onclick: () => goTo(message) }, text);
  }

  const controls = h(
    'div',
    { class: 'controls' },
    action('New draft', () => beginWith(blankDraft().documents)),
    action('Example', showExample),
    action('Open files', () => picker.click()),
    picker,
  );
  return { controls, node: h('div', { class: 'stack' }, tabs, field), show, placeOf };
}
