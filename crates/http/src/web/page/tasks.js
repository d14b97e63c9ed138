// The list of a sweep's tasks. The service searches and filters, so the page only ever holds the rows that it shows.

import { addressOf, rememberQuery } from 'page/address.js';
import { h, patch, viewSignal } from 'page/dom.js';
import { duration, figure } from 'page/format.js';
import { badge, card, complaint, empty, modal, table } from 'page/parts.js';
import { stageGraph } from 'page/stages.js';
import { showTask } from 'page/task.js';
import { hostLink, reasonLines, taskLink } from 'page/why.js';

const ROWS_IN_A_PAGE = 50;
const TYPING_MS = 150;
/** @type {Count[]} */
const STATES = ['running', 'waiting', 'blocked', 'failed', 'cancelled', 'postponed', 'done', 'reused', 'skipped'];
/** The parts of the address that are passed on to the service. */
const FILTERS = ['search', 'state', 'stage', 'holding_up', 'offset'];

/** @param {Source} source @param {Place} place @returns {Panel} */
export function tasksPanel(source, place) {
  const query = new URLSearchParams([...place.query].filter(([name]) => FILTERS.includes(name)));
  const signal = viewSignal();
  /** @type {SweepStatus | undefined} */
  let status;
  /** @type {Stage[] | undefined} */
  let stages;
  /** @type {string | undefined} The task that the address names, until it has been opened. */
  let toOpen = place.path[0];
  /** Counts the requests for rows, so that a slow answer does not replace a later one. */
  let asked = 0;
  let typing = 0;

  /** @param {string} id */
  const open = (id) =>
    showTask(source, id, status ? status.at + status.submitted : 0).catch((error) =>
      modal('The task cannot be shown', h('p', {}, complaint(error))),
    );

  /** @param {string} name @param {string} value Empty to take the filter away. */
  function filter(name, value) {
    query.delete('offset');
    if (value) query.set(name, value);
    else query.delete(name);
    if (signal.aborted) return;
    rememberQuery(query);
    rows.ariaBusy = 'true';
    drawFilters();
    drawRows().catch((error) => patch(rows, empty('The tasks cannot be listed', complaint(error))));
  }

  const search = h('input', {
    type: 'search',
    placeholder: 'Search by name, group or rate=0.1',
    'aria-label': 'Search the tasks',
    value: query.get('search'),
    // The first search of a large sweep takes longest, so one is begun while the user types.
    onfocus: () => source.rows(new URLSearchParams({ search: '#', limit: '1' })).catch(() => {}),
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(() => filter('search', search.value), TYPING_MS);
    },
  });
  const filters = h('div', { class: 'filters', role: 'group', 'aria-label': 'Filters' });
  const rows = h('div', { class: 'task-rows' });
  const pager = h('div', { class: 'controls pager' });
  const graph = stageGraph((stage) => ({
    href: addressOf(status?.number ?? '', ['tasks'], query.get('stage') === `${stage}` ? {} : { stage: `${stage}` }),
    isChosen: query.get('stage') === `${stage}`,
  }));
  const node = h('div', { class: 'stack' }, graph.node, card('Tasks', search, filters, rows, pager));

  /** @param {string} text @param {boolean} isPressed @param {() => void} onclick @param {string} [state] */
  const toggle = (text, isPressed, onclick, state) =>
    h('button', { type: 'button', 'aria-pressed': `${isPressed}`, 'data-state': state, onclick }, text);

  function drawFilters() {
    if (!status) return;
    const counts = status;
    const chosen = query.get('state');
    const stage = query.get('stage');
    const heldUp = query.get('holding_up');
    // With another filter, the sweep's counts would not be those of the rows.
    const hasCounts = !query.has('search') && stage === null && heldUp === null;
    const titled = (/** @type {string} */ title, /** @type {number} */ count) =>
      hasCounts ? `${figure(count)} ${title}` : title;
    patch(
      filters,
      toggle(hasCounts ? `all ${figure(counts.total)}` : 'all', !chosen, () => filter('state', '')),
      // Each state keeps its button, so that none moves into another's place under the pointer.
      STATES.map((state) => {
        const choose = () => filter('state', state);
        const button = toggle(titled(state, counts[state]), state === chosen, choose, state);
        button.hidden = !counts[state] && state !== chosen && !(counts.ended === null && state === 'running');
        return button;
      }),
      stage !== null && toggle(`in the stage ${stages?.[+stage]?.name ?? stage} ×`, true, () => filter('stage', '')),
      heldUp !== null && toggle(`holding up ${heldUp} ×`, true, () => filter('holding_up', '')),
    );
  }

  /** @param {TaskRow} row @param {Set<string>} hosts */
  const cells = (row, hosts) => [
    [taskLink(row, open), row.keywords && h('small', {}, row.keywords)],
    badge(row.state),
    row.host && (source.steer ? hostLink(row.host) : row.host),
    row.attempts || '',
    row.elapsed === null ? '' : duration(row.elapsed),
    reasonLines(row, source, { hosts, open }),
  ];

  /** @param {number} offset @param {number} shown @param {number} total */
  function drawPager(offset, shown, total) {
    /** @param {string} text @param {number} to */
    const turn = (text, to) =>
      h(
        'button',
        { type: 'button', disabled: to === offset, onclick: () => filter('offset', to ? `${to}` : '') },
        text,
      );
    const last = lastOffset(total);
    patch(
      pager,
      total > 0 &&
        h('small', { role: 'status' }, `${figure(offset + 1)} to ${figure(offset + shown)} of ${figure(total)}`),
      total > ROWS_IN_A_PAGE && [
        turn('First', 0),
        turn('Previous', Math.max(0, offset - ROWS_IN_A_PAGE)),
        turn('Next', Math.min(last, offset + ROWS_IN_A_PAGE)),
        turn('Last', last),
      ],
    );
  }

  /** @returns {Promise<void>} */
  async function drawRows() {
    const request = ++asked;
    const offset = Number(query.get('offset'));
    const page = await source.rows(new URLSearchParams([...query, ['limit', `${ROWS_IN_A_PAGE}`]]));
    if (request !== asked) return;
    // Tasks leave a filtered list as they change state, and can take its last page with them.
    if (!page.rows.length && offset > 0) {
      query.set('offset', `${lastOffset(page.total)}`);
      return drawRows();
    }
    const hosts = new Set(status?.hosts.map((host) => host.id));
    const headings = ['Task', 'State', 'Host?', '>Attempts?', '>Time?', 'Why'];
    const body = page.rows.map((row) => cells(row, hosts));
    patch(rows, page.total ? table(headings, body) : empty('No task matches', 'Try other words, or fewer filters.'));
    drawPager(offset, page.rows.length, page.total);
    rows.ariaBusy = null;
  }

  /** @param {SweepStatus} fresh */
  async function refresh(fresh) {
    const mayHaveStages = stages?.length !== 0 || fresh.total !== status?.total;
    status = fresh;
    if (toOpen) open(toOpen);
    toOpen = undefined;
    drawFilters();
    const drawStages = async () => {
      if (mayHaveStages) stages = (await source.stages()).stages;
      graph.update(stages ?? []);
      drawFilters();
    };
    // A filter from an old link may name what the sweep no longer has, and the rest of the page is still good.
    const listed = drawRows().catch((error) => {
      if (error.status !== 400 && error.status !== 404) throw error;
      patch(rows, empty('The tasks cannot be listed', complaint(error)));
    });
    await Promise.all([drawStages(), listed]);
  }

  return { node, refresh };
}

/** @param {number} total */
const lastOffset = (total) => Math.max(0, Math.ceil(total / ROWS_IN_A_PAGE) - 1) * ROWS_IN_A_PAGE;
