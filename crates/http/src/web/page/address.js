// Addresses within a sweep, which are `#/sweeps/SWEEP/TAB/PATH?QUERY` in the dashboard and in a report alike.

/** A part of the address, which may have been typed with a stray `%`. @param {string} text */
export function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @returns {Place & { sweep: string, tab: string }} */
export function presentPlace() {
  const [route, ...query] = location.hash.split('?');
  const [, , sweep = '', tab = '', ...path] = route.split('/').map(decoded);
  return { sweep, tab, path, query: new URLSearchParams(query.join('?')) };
}

/**
 * @param {number | string} sweep @param {string[]} path From the tab on.
 * @param {Record<string, string> | URLSearchParams} query
 */
export function addressOf(sweep, path, query = {}) {
  const search = `${new URLSearchParams(query)}`;
  return `#/sweeps/${[sweep, ...path].map(encodeURIComponent).join('/')}${search && `?${search}`}`;
}

/** Keeps a tab's choices in the address, for a reload or a link, and does not leave the view. @param {URLSearchParams} query */
export function rememberQuery(query) {
  const { sweep, tab, path } = presentPlace();
  history.replaceState(null, '', addressOf(sweep, [tab, ...path], query));
}
