// The dashboard's frame: which view the address names, and keeping that view fresh.

import { decoded } from 'page/address.js';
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

/** @param {Refusal} refusal */
function notFound({ message }) {
  const [href, text] = location.hash.startsWith('#/hosts') ? ['#/hosts', 'See the hosts'] : ['#/', 'See the sweeps'];
  document.title = 'Not found · gleaner';
  // The link takes the place of the service's advice to list them with a command.
  return empty('Not found', prose(sentence(message.replace(/; `gleaner .*/, ''))), ' ', h('a', { href }, text));
}

/** @param {View} view @param {AbortSignal} signal */
async function keepFresh(view, signal) {
  while (!signal.aborted) {
    const hurried = new Promise((resume) => (hurry = () => resume(null)));
    const outcome = await view.refresh().catch((error) => /** @type {Error} */ (error));
    if (signal.aborted) return;
    stage.ariaBusy = null;
    const isFresh = typeof outcome === 'number';
    const isMissing = outcome instanceof Refusal && outcome.status === 404;
    patch(alarm, !isFresh && !isMissing && complaint(outcome));
    stage.classList.toggle('stale', !isFresh && !isMissing);
    if (isMissing) return stage.replaceChildren(notFound(outcome));
    const rest = new Promise((resume) => setTimeout(resume, 1000 * (isFresh ? outcome : SECONDS_BETWEEN_TRIES)));
    await (document.hidden ? hurried : Promise.race([hurried, rest]));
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
// Another tab has brought a new key.
addEventListener('storage', () => hurry());
addEventListener('hashchange', () => {
  route();
  scrollTo(0, 0);
  stage.focus({ preventScroll: true });
});
route();
