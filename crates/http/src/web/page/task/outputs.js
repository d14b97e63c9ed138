// A task's output files. Whatever one holds, it is shown only as text or in an <img>, where nothing of it can run.

import { h, patch } from 'page/dom.js';
import { bytes, counted, figure, sentence } from 'page/format.js';
import { plain } from 'page/labels.js';
import { action, complaint, prose } from 'page/parts.js';
import { download } from 'page/results/source.js';

const IMAGE_TYPES = new Map(
  Object.entries({
    png: 'png',
    jpg: 'jpeg',
    jpeg: 'jpeg',
    gif: 'gif',
    webp: 'webp',
    avif: 'avif',
    bmp: 'bmp',
    svg: 'svg+xml',
  }),
);
const TABLE_ENDINGS = ['csv', 'tsv', 'tab'];
const LARGEST_IMAGE = 32 * 2 ** 20;
const FIRST_BYTES = 64 * 1024;
const FIRST_ROWS = 20;
const FIRST_COLUMNS = 50;
/** So many images and tables are shown without being asked for. */
const SHOWN_AT_ONCE = 6;

/** @param {string} path */
const endingOf = (path) => path.slice(path.lastIndexOf('.') + 1).toLowerCase();

/** @param {Blob} file @param {string} path */
async function image(file, path) {
  // A `blob:` address would have this page's origin, and an SVG that was opened from it could read the key.
  const src = await new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(new Blob([file], { type: `image/${IMAGE_TYPES.get(endingOf(path))}` }));
  });
  const node = h('img', { src, alt: path });
  return node.decode().then(
    () => node,
    () => h('small', {}, 'It is not an image that this browser can show.'),
  );
}

/** @param {string} text @param {boolean} isCut */
function tableStart(text, isCut) {
  // The separator is the one that splits the most of the first lines evenly, since a comma may be a decimal mark.
  const readings = ['\t', ';', ','].map((mark) =>
    d3
      .dsvFormat(mark)
      .parseRows(text)
      .filter((row) => row.some(Boolean)),
  );
  /** @param {string[][]} rows */
  const fit = (rows) =>
    rows.slice(0, FIRST_ROWS).filter((row) => row.length > 1 && row.length === rows[0].length).length;
  const rows = d3.greatest(readings, fit) ?? [];
  const [header = [], ...lines] = isCut && rows.length > 1 ? rows.slice(0, -1) : rows;
  /** @param {'th' | 'td'} tag @param {string[]} cells */
  const line = (tag, cells) =>
    h(
      'tr',
      {},
      cells.slice(0, FIRST_COLUMNS).map((cell) => h(tag, {}, cell)),
    );
  const body = lines.slice(0, FIRST_ROWS).map((cells) => line('td', cells));
  const remarks = [
    (isCut || lines.length > body.length) && `These are its first ${counted(body.length, 'row')}.`,
    header.length > FIRST_COLUMNS && `These are the first ${FIRST_COLUMNS} of its ${figure(header.length)} columns.`,
  ];
  return [
    h('div', { class: 'table', tabindex: 0 }, h('table', {}, h('thead', {}, line('th', header)), h('tbody', {}, body))),
    h('small', {}, remarks.filter(Boolean).join(' ')),
  ];
}

/** @param {(first?: number) => Promise<Blob>} read @param {RecordedOutput} output */
async function preview(read, { path, size }) {
  if (IMAGE_TYPES.has(endingOf(path))) {
    return (size ?? 0) > LARGEST_IMAGE ? h('small', {}, 'It is too large to show here.') : image(await read(), path);
  }
  const text = await (await read(FIRST_BYTES)).text();
  const isCut = (size ?? 0) > FIRST_BYTES;
  if (text.includes('\0')) return h('small', {}, 'It is not text.');
  if (TABLE_ENDINGS.includes(endingOf(path))) return tableStart(text, isCut);
  return [
    h('pre', { class: 'log', tabindex: 0, 'data-empty': 'It is empty.' }, plain(text)),
    isCut && h('small', {}, `These are its first ${bytes(FIRST_BYTES)}.`),
  ];
}

/** @param {ResultSource} source @param {Task} task @param {RecordedOutput} output @param {boolean} isOpen */
function fileNode(source, task, output, isOpen) {
  const { path, size, problem } = output;
  const name = [h('code', {}, path), h('small', {}, size !== null && (size ? bytes(size) : 'empty'))];
  const fetchOutput = source.output;
  if (problem || !fetchOutput)
    return h('li', {}, h('p', {}, name, problem && h('small', {}, prose(sentence(problem)))));
  /** @param {number} [first] */
  const read = (first) => fetchOutput(task, path, first);
  const content = h('div');
  const ontoggle = async () => {
    if (content.firstChild) return;
    patch(content, h('small', {}, 'Reading…'));
    patch(content, await preview(read, output).catch((error) => h('small', { role: 'alert' }, complaint(error))));
  };
  return h(
    'li',
    {},
    h('details', { open: isOpen, ontoggle }, h('summary', {}, name), content),
    action('Download', async () => download(path.slice(path.lastIndexOf('/') + 1), [await read()]), 'link'),
  );
}

/** @param {ResultSource} source @param {Task} task @param {ResultDetail} detail */
export function outputsOf(source, task, { outputs, output_count: count, superseded }) {
  if (!count && !superseded) return null;
  const showable = outputs.filter(
    ({ path }) => IMAGE_TYPES.has(endingOf(path)) || TABLE_ENDINGS.includes(endingOf(path)),
  );
  const opened = new Set(outputs.length === 1 ? outputs : showable.slice(0, SHOWN_AT_ONCE));
  return h(
    'section',
    { class: 'task-outputs' },
    h('h3', {}, 'Output files'),
    h(
      'ul',
      {},
      outputs.map((output) => fileNode(source, task, output, opened.has(output))),
    ),
    superseded && h('small', {}, 'A later sweep has replaced this result, and any files that it had.'),
    count > outputs.length &&
      h('small', {}, `These are the first ${figure(outputs.length)} of its ${figure(count)} files.`),
    !source.output && h('small', {}, 'A report does not hold what is in them.'),
  );
}
