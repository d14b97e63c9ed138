// The dashboard's frame: which view the address names, and keeping that view fresh.

import { Refusal, keepKey, liveSource, stayPresent } from 'page/api.js';
import { h, leaveView, patch, viewSignal } from 'page/dom.js';
import { sentence } from 'page/format.js';
import { hostView } from 'page/host.js';
import { hostsView } from 'page/hosts.js';
import { complaint, empty, prose } from 'page/parts.js';
import { submitView } from 'page/submit.js';
import { sweepView } from 'page/sweep.js';
import { sweepsView } from 'page/sweeps.js';

const SECTIONS = { sweeps: 'Sweeps', hosts: 'Hosts', new: 'New sweep' };
const SECONDS_BETWEEN_TRIES = 2;

const [menu, alarm, stage] = [h('nav'), h('div', { class: 'alarm', role: 'alert' }), h('main', { tabindex: -1 })];
/** Has the view refreshed at once. */
let hurry = () => {};

/** @param {string} section @param {string} name @returns {View} */
function viewOf(section, name) {
  if (section === 'new') return submitView();
  if (section === 'hosts') return name ? hostView(name, () => hurry()) : hostsView();
  return name ? sweepView(liveSource(name, () => hurry())) : sweepsView();
}

/** @param {unknown} error */
function explain(error) {
  const status = error instanceof Refusal ? error.status : -1;
  if (status === 0 || status === 503)
    return prose('The service is not running, so this page is out of date. `gleaner ui` starts it again.');
  if (status === 401)
    return prose('This page’s key is no longer good. `gleaner ui` opens the dashboard with a new one.');
  return complaint(error);
}

/** @param {View} view @param {AbortSignal} signal */
async function keepFresh(view, signal) {
  while (!signal.aborted) {
    const hurried = new Promise((resume) => (hurry = () => resume(null)));
    const outcome = await view.refresh().catch((error) => /** @type {Error} */ (error));
    if (signal.aborted) return;
    stage.ariaBusy = null;
    const isFresh = typeof outcome === 'number';
    if (outcome instanceof Refusal && outcome.status === 404) {
      return stage.replaceChildren(
        empty('Not found', prose(sentence(outcome.message)), ' ', h('a', { href: '#/' }, 'See the sweeps')),
      );
    }
    patch(alarm, !isFresh && explain(outcome));
    stage.classList.toggle('stale', !isFresh);
    const rest = new Promise((resume) => setTimeout(resume, 1000 * (isFresh ? outcome : SECONDS_BETWEEN_TRIES)));
    await (document.hidden ? hurried : Promise.race([hurried, rest]));
  }
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function route() {
  const [, asked, name = ''] = location.hash.split('/');
  const section = Object.hasOwn(SECTIONS, asked) ? asked : 'sweeps';
  leaveView();
  patch(
    menu,
    Object.entries(SECTIONS).map(([id, text]) =>
      h('a', { href: `#/${id}`, 'aria-current': id === section && 'page' }, text),
    ),
  );
  const view = viewOf(section, decoded(name));
  stage.replaceChildren(view.node);
  stage.ariaBusy = 'true';
  keepFresh(view, viewSignal());
}

keepKey();
stayPresent();
document.body.append(
  h('header', { class: 'top' }, h('a', { class: 'brand', href: '#/' }, 'gleaner'), menu),
  alarm,
  stage,
);
document.addEventListener('visibilitychange', () => hurry());
addEventListener('hashchange', () => {
  route();
  scrollTo(0, 0);
  stage.focus({ preventScroll: true });
});
route();
