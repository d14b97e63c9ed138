// A workflow as a graph of its stages, from left to right, each with its progress.

import { h, patch, svg } from 'page/dom.js';
import { counted, figure } from 'page/format.js';
import { shortened } from 'page/labels.js';
import { card, countsInWords, meter } from 'page/parts.js';

const WIDTH = 184;
const HEIGHT = 88;
const COLUMN_GAP = 52;
const ROW_GAP = 12;
/** The height of the gap through which an edge passes a column. */
const PASSAGE = 8;
const LETTERS = 19;

/** A stage's box, or a passage if `stage` is null. @typedef {{ stage: number | null, column: number, from: Spot[], y: number }} Spot */

/** @param {Spot} spot */
const heightOf = (spot) => (spot.stage === null ? PASSAGE : HEIGHT);

/**
 * Puts each stage one column after the last that it waits for, and as level with those as can be.
 * Stages come in the order in which they begin, so a wait for a later one closes a loop, and is left out here.
 * @param {Stage[]} stages
 */
function layOut(stages) {
  /** @type {Spot[][]} */
  const columns = [];
  /** @type {Spot[]} */
  const boxes = [];
  /** @type {Map<string, Spot>} The edges that leave one stage share their passages. */
  const passages = new Map();
  /** @param {Spot} spot */
  const add = (spot) => (columns[spot.column] ??= []).push(spot) && spot;
  stages.forEach(({ after }, stage) => {
    const earlier = after.filter((other) => other < stage).map((other) => boxes[other]);
    const column = Math.max(-1, ...earlier.map((box) => box.column)) + 1;
    const from = earlier.map((box) => {
      let spot = box;
      for (let next = box.column + 1; next < column; next++) {
        const key = `${box.stage} ${next}`;
        spot = passages.get(key) ?? (add({ stage: null, column: next, from: [spot], y: 0 }) || spot);
        passages.set(key, spot);
      }
      return spot;
    });
    boxes.push({ stage, column, from, y: 0 });
    add(boxes[stage]);
  });
  /** @param {Spot[]} spots */
  const depthOf = (spots) => spots.reduce((sum, spot) => sum + heightOf(spot) + ROW_GAP, -ROW_GAP);
  /** @param {Spot} spot */
  const pull = ({ from }) => from.reduce((sum, spot) => sum + spot.y, 0) / (from.length || 1);
  const height = Math.max(...columns.map(depthOf));
  for (const spots of columns) {
    let top = (height - depthOf(spots)) / 2;
    for (const spot of spots.sort((one, other) => pull(one) - pull(other))) {
      spot.y = top + heightOf(spot) / 2;
      top += heightOf(spot) + ROW_GAP;
    }
  }
  return { spots: columns.flat(), boxes, width: columns.length * (WIDTH + COLUMN_GAP) - COLUMN_GAP, height };
}

/** @param {Spot} spot */
const leftOf = (spot) => spot.column * (WIDTH + COLUMN_GAP);

/** @param {Spot} from @param {Spot} to */
function edge(from, to) {
  const [start, end] = [leftOf(from) + WIDTH, leftOf(to)];
  const bend = (start + end) / 2;
  const ending = to.stage === null ? `h${WIDTH}` : 'm-6 -4l6 4l-6 4';
  return svg('path', { d: `M${start} ${from.y}C${bend} ${from.y} ${bend} ${to.y} ${end} ${to.y}${ending}` });
}

/** @param {(stage: number) => { href: string, isChosen?: boolean }} linkOf */
export function stageGraph(linkOf) {
  const picture = h('div', { class: 'stages' });
  const node = card('Stages', h('small', {}, 'choose one to list its tasks'), picture);
  node.hidden = true;

  /** @param {Stage[]} stages */
  function update(stages) {
    node.hidden = !stages.length;
    if (!stages.length) return;
    const { spots, boxes, width, height } = layOut(stages);
    const names = shortened(
      stages.map((stage) => stage.name),
      LETTERS,
    );
    const box = (/** @type {Stage} */ stage, /** @type {number} */ index) => {
      const { href, isChosen } = linkOf(index);
      const after = stage.after.map((other) => (other === index ? 'its own tasks' : stages[other].name));
      const title = `${stage.name}: ${counted(stage.total, 'task')}${after.length ? `, after ${after.join(', ')}` : ''}`;
      const place = `left: ${leftOf(boxes[index])}px; top: ${boxes[index].y - HEIGHT / 2}px`;
      return h(
        'a',
        {
          class: 'stage',
          href,
          title,
          'aria-current': isChosen && 'true',
          style: `${place}; width: ${WIDTH}px; height: ${HEIGHT}px`,
        },
        h('strong', {}, names[index], stage.after.some((other) => other >= index) && ' ↺'),
        h('div', {}, meter(stage), h('small', {}, `${figure(stage.done + stage.reused)}/${figure(stage.total)}`)),
        h('small', {}, countsInWords(stage)),
      );
    };
    const edges = spots.flatMap((spot) => spot.from.map((from) => edge(from, spot)));
    patch(
      picture,
      h(
        'div',
        { style: `width: ${width}px; height: ${height}px` },
        svg('svg', { width, height, 'aria-hidden': 'true' }, edges),
        stages.map(box),
      ),
    );
  }

  return { node, update };
}
