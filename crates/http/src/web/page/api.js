// Talking to the service.

import { download, liveResults } from 'page/results/source.js';

/** Of a longer log, only the end is shown. */
const LONGEST_LOG = 200_000;
/** So many always make a longer text than that. */
const MOST_BYTES = 4 * LONGEST_LOG;

export class Refusal extends Error {
  /** @param {number} status 0 if the service did not answer. @param {Message[]} errors */
  constructor(status, errors) {
    super(errors.map((error) => error.message).join('; '));
    this.status = status;
    this.errors = errors;
  }
}

/** Takes what `gleaner ui` put in the address out of sight, to storage that only this origin can read. */
export function keepKey() {
  const given = new URLSearchParams(location.search);
  for (const name of ['key', 'folder']) if (given.has(name)) localStorage.setItem(name, given.get(name) ?? '');
  // A tab keeps its folder when `gleaner ui` is run in another.
  if (given.has('folder') || !startFolder()) sessionStorage.setItem('folder', localStorage.getItem('folder') ?? '');
  history.replaceState(null, '', `/${location.hash}`);
}

/** Where the `gleaner ui` that opened this tab ran. It is empty if that is not known. */
export const startFolder = () => sessionStorage.getItem('folder') ?? '';

/** The service cannot be asked anything. Tabs on one port share their key, so a new one there revives the others. */
export class Disconnection extends Refusal {
  /** @param {number} status */
  constructor(status) {
    const command = `\`gleaner ui --port ${location.port}\``;
    const message =
      status === 401
        ? `The service has been restarted, so this page’s key is no longer good. Open the address that ${command} prints, and this tab carries on.`
        : `The service is not running, or has been restarted. Run ${command}, and this tab carries on.`;
    super(status, [{ message }]);
  }
}

/** A file is sent as its bytes, and anything else as JSON. @param {string} path @param {object} [body] */
export async function request(path, body, method = body ? 'POST' : 'GET') {
  const isFile = body instanceof Blob;
  const response = await fetch(`/api/v1${path}`, {
    headers: {
      authorization: `Bearer ${localStorage.getItem('key')}`,
      'content-type': isFile ? 'application/octet-stream' : 'application/json',
    },
    method,
    body: isFile ? body : JSON.stringify(body),
  }).catch(() => Promise.reject(new Disconnection(0)));
  if (response.ok) return response;
  if (response.status === 401 || response.status === 503) throw new Disconnection(response.status);
  const refusal = await response.json().catch(() => null);
  throw new Refusal(response.status, refusal?.errors ?? [{ message: `The service answered ${response.status}.` }]);
}

/** @template T @param {string} path @param {object} [body] @returns {Promise<T>} */
export const ask = async (path, body) => (await request(path, body)).json();

/** Keeps an on-demand service from leaving. One tab does it for all, as a browser allows few connections to a port. */
export function stayPresent() {
  navigator.locks.request('presence', async () => {
    // A timer would not do, as browsers slow those in a hidden tab.
    for (;;) await request('/presence?seconds=60').catch(() => new Promise((resume) => setTimeout(resume, 2000)));
  });
}

/** @param {Response} response */
async function endOfText({ body }) {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let [text, isCut] = ['', false];
  for (let piece; (piece = await reader?.read()) && !piece.done;) {
    isCut ||= text.length + piece.value.length > LONGEST_LOG;
    text = (text + piece.value).slice(-LONGEST_LOG);
  }
  return isCut ? `[This is the end of it; \`gleaner logs\` prints it all.]\n${text}` : text;
}

/** @param {string} sweep @param {() => void} changed @returns {Source} */
export function liveSource(sweep, changed) {
  const base = `/sweeps/${encodeURIComponent(sweep)}`;
  /** @param {string} id */
  const taskPath = (id) => `${base}/tasks/${encodeURIComponent(id)}`;
  return {
    get: (path) => ask(base + path),
    results: liveResults(base, request),
    status: () => ask(base),
    timeline: (after) => ask(`${base}/timeline?after=${after}`),
    layout: () => ask(`${base}/layout`),
    rows: (query) => ask(`${base}/rows?${query}`),
    stages: () => ask(`${base}/stages`),
    rest: () => ask(`${base}/rest`),
    summary: () => ask(`${base}/summary`),
    async task(which) {
      if (typeof which === 'string') return ask(taskPath(which));
      return /** @type {{ tasks: Task[] }} */ (await ask(`${base}/tasks?offset=${which}&limit=1`)).tasks[0];
    },
    log: (task, stream, attempt) =>
      request(
        `${taskPath(task.id)}/log?stream=${stream}&last=${MOST_BYTES}${attempt ? `&attempt=${attempt}` : ''}`,
      ).then(endOfText),
    steer: (verb, body = {}) => request(`${base}/${verb}`, body).then(changed),
    saveReport: async (name) => download(`${name}-report.html`, [await (await request(`${base}/report`)).blob()]),
  };
}
