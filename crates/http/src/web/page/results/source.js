// Where results come from: the service, or a report's own data.

const LARGEST_PAGE = 10_000;
/** The first page is small, so that something is soon shown. */
const FIRST_PAGE = 500;
/** More would make too long an address. */
const MOST_RANGES = 400;

/** Such as `0-99,250`, for each page. @param {number[]} positions In order. */
function pagesOf(positions) {
  /** @type {number[][][]} */
  const pages = [];
  let room = 0;
  for (const position of positions) {
    if (!room || pages[pages.length - 1].length === MOST_RANGES) {
      room = pages.length ? LARGEST_PAGE : FIRST_PAGE;
      pages.push([]);
    }
    const ranges = pages[pages.length - 1];
    const last = ranges.at(-1);
    if (last?.[1] === position - 1) last[1] = position;
    else ranges.push([position, position]);
    room--;
  }
  return pages.map((ranges) => ranges.map((range) => range.join('-')).join(','));
}

/** @param {string} base The sweep's path. @param {(path: string) => Promise<Response>} request @returns {ResultSource} */
export function liveResults(base, request) {
  /** @param {string} path */
  const ask = async (path) => (await request(base + path)).json();
  /** @param {Task} task */
  const taskPath = (task) => `${base}/tasks/${encodeURIComponent(task.id)}`;
  return {
    changes: (after) => ask(`/results/changes${after === null ? '' : `?after=${after}`}`),
    names: () => ask('/results/columns?shared_values=true'),
    async *rows(positions, values) {
      const wanted = values.map((name) => `&value=${encodeURIComponent(name)}`).join('');
      // The service reads the next page while this one is taken in.
      let earlier;
      for (const rows of pagesOf(positions)) {
        const page = ask(`/results/columns?rows=${rows}${wanted}`);
        // Its failure is met when it is waited for, or else that of the page before it has been.
        page.catch(() => {});
        if (earlier) yield await earlier;
        earlier = page;
      }
      if (earlier) yield await earlier;
    },
    detail: async (task) => (await request(`${taskPath(task)}/result`)).json(),
    async output(task, path, first) {
      const query = `path=${encodeURIComponent(path)}${first ? `&first=${first}` : ''}`;
      return (await request(`${taskPath(task)}/output?${query}`)).blob();
    },
  };
}

/** @returns {ResultSource} */
export function savedResults() {
  /** @type {SavedResults | undefined} It is read only when it is needed, as it may be large. */
  let parsed;
  /** @returns {SavedResults} */
  const saved = () => (parsed ??= JSON.parse(document.getElementById('report-results')?.textContent ?? ''));
  return {
    changes: async () => saved().changes,
    names: async () => saved().pages[0] ?? { value_names: [], shared_values: [] },
    async *rows() {
      yield* saved().pages;
    },
    async detail({ label }) {
      const { details } = saved();
      return Object.hasOwn(details, label) ? details[label] : null;
    },
  };
}

/** Has the browser save a file. @param {string} name @param {BlobPart[]} parts */
export function download(name, parts) {
  // With a type that a browser shows, the file would be a page of this origin.
  const href = URL.createObjectURL(new Blob(parts, { type: 'application/octet-stream' }));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
