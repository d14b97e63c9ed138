// Paste or drop XML, see its errors, forecast and plan, and submit it.

import { Refusal, ask } from 'page/api.js';
import { h, patch } from 'page/dom.js';
import { counted } from 'page/format.js';
import { action, card, complaint, prose } from 'page/parts.js';
import { previewPanel } from 'page/preview.js';

const TYPING_MS = 400;
const EXAMPLE = `<apst>
  <tasks>
    <sweep>
      <param name="x" range="1..12"/>
      <task id="square-{x}" shell="sleep 2; echo $(( {x} * {x} ))" cost="2s"/>
    </sweep>
  </tasks>
</apst>
`;

/** An input whose text outlasts the view. @param {'input' | 'textarea'} tag @param {string} name @param {string} placeholder */
function draftField(tag, name, placeholder) {
  const field = h(tag, { name, placeholder, spellcheck: 'false', autocapitalize: 'off', autocomplete: 'off' });
  field.value = sessionStorage.getItem(name) ?? localStorage.getItem(name) ?? '';
  field.addEventListener('input', () => field.value.length < 1e6 && sessionStorage.setItem(name, field.value));
  return field;
}

/** @returns {View} */
export function submitView() {
  const xml = draftField('textarea', 'xml', 'Paste a sweep’s XML here, or drop its file.');
  const [folder, name] = [draftField('input', 'folder', '/path/to/the/sweep'), draftField('input', 'name', 'optional')];
  const deadline = draftField('input', 'deadline', '8h, or fri 17:00');
  const [verdict, preview] = [h('div', { class: 'messages', role: 'status' }), previewPanel()];
  let [edits, timer] = [0, 0];
  document.title = 'New sweep · gleaner';
  Object.assign(xml, { ariaLabel: 'The sweep’s XML', wrap: 'off' });

  /** @param {HTMLInputElement | HTMLTextAreaElement} field */
  const given = (field) => field.value.trim() || undefined;
  const submission = () => ({
    sweep: { xml: xml.value, folder: given(folder) },
    name: given(name),
    deadline: given(deadline),
  });

  /** @param {number} line @param {number} column */
  function goTo(line, column) {
    const lines = xml.value.split('\n', line);
    const end = lines.join('\n').length;
    xml.focus();
    xml.setSelectionRange(end - (lines.at(-1)?.length ?? 0) + column - 1, end);
    xml.scrollTop = (line - 4) * parseFloat(getComputedStyle(xml).lineHeight);
  }

  /** @param {Message[]} messages @param {string} kind */
  const listed = (messages, kind) =>
    messages.map(({ message, line, column = 1, file }) =>
      h(
        'p',
        { class: `notice ${kind}` },
        line &&
          (file?.includes('(xml ')
            ? h('button', { type: 'button', class: 'link', onclick: () => goTo(line, column) }, `Line ${line}`)
            : `${file}:${line}`),
        ' ',
        prose(message),
      ),
    );

  /** Shows a refusal beside the XML. @param {() => Promise<unknown>} work */
  async function attempt(work) {
    const edition = edits;
    await work().catch((error) => {
      if (edition === edits)
        patch(verdict, error instanceof Refusal ? listed(error.errors, 'error') : complaint(error));
    });
  }

  async function check() {
    const edition = edits;
    if (!given(xml)) return patch(verdict);
    const { task_count: tasks, hosts, warnings } = /** @type {Check} */ (await ask('/check?limit=0', submission()));
    const valid = h(
      'p',
      { class: 'notice valid' },
      `No errors: ${counted(tasks, 'task')} on ${counted(hosts.length, 'host')}.`,
    );
    if (edition === edits) patch(verdict, valid, listed(warnings, 'warning'));
  }

  async function foresee() {
    const [edition, asked] = [edits, submission()];
    const [forecast, plan] = /** @type {[Forecast, Plan]} */ ([
      await ask('/forecast', asked),
      await ask('/plan', asked),
    ]);
    if (edition !== edits) return;
    preview.update(forecast, plan);
    preview.node.scrollIntoView({ block: 'nearest' });
  }

  async function submit() {
    location.hash = `/sweeps/${/** @type {SweepStatus} */ (await ask('/sweeps', submission())).number}`;
  }

  function edited() {
    [edits, preview.node.hidden] = [edits + 1, true];
    clearTimeout(timer);
    timer = setTimeout(() => attempt(check), TYPING_MS);
  }

  /** @param {string | undefined} text */
  function enter(text) {
    xml.value = text ?? xml.value;
    xml.dispatchEvent(new Event('input', { bubbles: true }));
  }

  /** @type {HTMLInputElement} */
  const picker = h('input', {
    type: 'file',
    accept: '.xml',
    hidden: true,
    onchange: async () => enter(await picker.files?.[0]?.text()),
  });
  /** @param {string} text @param {HTMLElement} field */
  const labelled = (text, field) => h('label', {}, text, field);
  const node = h(
    'div',
    { class: 'stack' },
    h('div', { class: 'heading' }, h('h1', {}, 'New sweep')),
    card(
      'XML',
      h(
        'div',
        { class: 'controls' },
        action('Example', () => enter(EXAMPLE)),
        action('Open a file', () => picker.click()),
      ),
      h(
        'div',
        { class: 'stack', oninput: edited },
        xml,
        verdict,
        h(
          'div',
          { class: 'fields' },
          labelled('Folder that its paths are relative to', folder),
          labelled('Name', name),
          labelled('Deadline', deadline),
        ),
        h(
          'div',
          { class: 'controls' },
          action('Forecast and plan', () => attempt(foresee)),
          action('Submit', () => attempt(submit), 'primary'),
          h('small', {}, 'A forecast measures the hosts, and runs no task.'),
        ),
      ),
      picker,
    ),
    preview.node,
  );
  node.ondragover = (event) => event.dataTransfer?.types.includes('Files') && event.preventDefault();
  node.ondrop = async (event) => {
    const file = event.dataTransfer?.files[0];
    if (!file) return;
    event.preventDefault();
    enter(await file.text());
  };
  attempt(check);
  return { node, refresh: () => ask('/sweeps?over=0').then(() => 5) };
}
