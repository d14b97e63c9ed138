// What a pilot has shown of the tasks that it has left.

import { h, patch } from 'page/dom.js';
import { capitalized, clock, counted, figure, sentence } from 'page/format.js';
import { forecastTiles } from 'page/heading.js';
import { action, card, complaint, empty, prose, tile } from 'page/parts.js';

/** @param {Forecast | null} forecast */
function restFigures(forecast) {
  if (!forecast) return empty('No forecast', 'None could be made when this report was written.');
  const { at, task_count: left, done, seconds, caveat, chance, deadline, basis } = forecast;
  if (!left) return empty('Nothing is left', 'The other tasks have been run since.');
  if (!seconds) return empty('No forecast', prose(sentence(basis)));
  return [
    h(
      'div',
      { class: 'tiles' },
      tile('Left to run', counted(left, 'task'), `${figure(done)} done already`),
      forecastTiles(at, seconds, caveat),
      chance &&
        deadline !== undefined &&
        tile('Chance for the deadline', capitalized(chance.words), chance.reason ?? ''),
    ),
    h('small', {}, `If they begin at ${clock(at)}. From ${basis}.`),
  ];
}

/** @param {Source} source */
export function pilotCard(source) {
  const figures = h('div', { class: 'rest' });
  /** @type {boolean | undefined} */
  let wasOver;

  /** It measures hosts, so it is made once, and again only on request. */
  async function forecast() {
    patch(figures, empty('Forecasting…', 'The hosts are being measured.'));
    const lack = (/** @type {unknown} */ error) => empty('No forecast', complaint(error));
    patch(figures, await source.rest().then(restFigures, lack));
  }

  const again = action('Forecast again', forecast);
  const node = card('Forecast for the rest', again, figures);
  node.hidden = true;

  /** @param {SweepStatus} status */
  function update({ pilot, ended }) {
    const isOver = ended !== null;
    node.hidden = !pilot;
    again.hidden = !isOver || !source.steer;
    if (!pilot || wasOver === isOver) return;
    wasOver = isOver;
    if (isOver) forecast();
    else patch(figures, empty('Not yet', 'It is made once the pilot is over.'));
  }

  return { node, update };
}
