// A workflow as a graph of its stages, each with its progress. It runs from left to right, or downwards on a phone.

import { h, patch, svg, viewSignal } from 'page/dom.js';
import { counted, figure } from 'page/format.js';
import { shortened } from 'page/labels.js';
import { card, countsInWords, meter } from 'page/parts.js';

/** `along` is the way that the graph runs, and `across` the other. Both are sizes of a box. */
const SIDEWAYS = { along: 184, across: 88, gap: 52, letters: 19, isDownward: false };
const DOWNWARD = { along: 88, across: 152, gap: 30, letters: 15, isDownward: true };
const narrowness = matchMedia('(max-width: 600px)');
/** Between the boxes of one layer. */
const SPACING = 12;
/** The breadth of the gap through which an edge passes a layer. */
const PASSAGE = 8;

/** @typedef {typeof SIDEWAYS} Shape */
/** A stage's box, or a passage if `stage` is null. `middle` is its place across the graph.
 * @typedef {{ stage: number | null, layer: number, from: Spot[], middle: number }} Spot */

/**
 * Puts each stage one layer after the last that it waits for, and as level with those as can be.
 * Stages come in the order in which they begin, so a wait for a later one closes a loop, and is left out here.
 * @param {Stage[]} stages @param {Shape} shape
 */
function layOut(stages, { along, across, gap }) {
  /** @type {Spot[]} */
  const boxes = [];
  /** @type {Map<string, Spot>} The edges that leave one stage share their passages. */
  const passages = new Map();
  /** The spot in the layer before that one through which an edge from the box comes. @param {Spot} box @param {number} layer */
  function lead(box, layer) {
    let spot = box;
    for (let next = box.layer + 1; next < layer; next++) {
      const key = `${box.stage} ${next}`;
      spot = passages.get(key) ?? { stage: null, layer: next, from: [spot], middle: 0 };
      passages.set(key, spot);
    }
    return spot;
  }
  stages.forEach(({ after }, stage) => {
    const earlier = after.filter((other) => other < stage).map((other) => boxes[other]);
    const layer = Math.max(-1, ...earlier.map((box) => box.layer)) + 1;
    boxes.push({ stage, layer, from: earlier.map((box) => lead(box, layer)), middle: 0 });
  });
  const spots = [...boxes, ...passages.values()].sort((one, other) => one.layer - other.layer);
  const layers = [...Map.groupBy(spots, (spot) => spot.layer).values()];
  /** @param {Spot} spot */
  const sizeOf = (spot) => (spot.stage === null ? PASSAGE : across);
  /** @param {Spot[]} layer */
  const breadthOf = (layer) => layer.reduce((sum, spot) => sum + sizeOf(spot) + SPACING, -SPACING);
  /** @param {Spot} spot */
  const pull = ({ from }) => from.reduce((sum, spot) => sum + spot.middle, 0) / (from.length || 1);
  const breadth = Math.max(...layers.map(breadthOf));
  for (const layer of layers) {
    let side = (breadth - breadthOf(layer)) / 2;
    for (const spot of layer.sort((one, other) => pull(one) - pull(other))) {
      spot.middle = side + sizeOf(spot) / 2;
      side += sizeOf(spot) + SPACING;
    }
  }
  return { spots, boxes, length: layers.length * (along + gap) - gap, breadth };
}

/** As it is when the graph runs sideways. @param {Spot} from @param {Spot} to @param {Shape} shape */
function edge(from, to, { along, gap }) {
  const end = to.layer * (along + gap);
  const curve = `M${end - gap} ${from.middle}C${end - gap / 2} ${from.middle} ${end - gap / 2} ${to.middle} ${end} ${to.middle}`;
  return svg('path', { d: curve + (to.stage === null ? `h${along}` : 'm-6 -4l6 4l-6 4') });
}

/** @param {(stage: number) => { href: string, isChosen?: boolean }} linkOf */
export function stageGraph(linkOf) {
  const picture = h('div', { class: 'stages' });
  const node = card('Stages', h('small', {}, 'choose one to list its tasks'), picture);
  node.hidden = true;

  /** @type {Stage[]} */
  let stages = [];

  function draw() {
    node.hidden = !stages.length;
    if (!stages.length) return;
    const shape = narrowness.matches ? DOWNWARD : SIDEWAYS;
    /** @param {number} along @param {number} across */
    const onScreen = (along, across) => (shape.isDownward ? [across, along] : [along, across]);
    const { spots, boxes, length, breadth } = layOut(stages, shape);
    const names = shortened(
      stages.map((stage) => stage.name),
      shape.letters,
    );

    /** @param {Stage} stage @param {number} index */
    function box(stage, index) {
      const { href, isChosen } = linkOf(index);
      const after = stage.after.map((other) => (other === index ? 'its own tasks' : stages[other].name));
      const title = `${stage.name}: ${counted(stage.total, 'task')}${after.length ? `, after ${after.join(', ')}` : ''}`;
      const { layer, middle } = boxes[index];
      const [left, top] = onScreen(layer * (shape.along + shape.gap), middle - shape.across / 2);
      const [width, height] = onScreen(shape.along, shape.across);
      const style = `left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`;
      return h(
        'a',
        { class: 'stage', href, title, 'aria-current': isChosen && 'true', style },
        h('strong', {}, names[index], stage.after.some((other) => other >= index) && ' ↺'),
        h(
          'div',
          {},
          meter(stage),
          h('small', {}, `${figure(stage.done + stage.reused)}/${figure(stage.total - stage.skipped)}`),
        ),
        h('small', {}, countsInWords(stage)),
      );
    }

    const [width, height] = onScreen(length, breadth);
    const edges = spots.flatMap((spot) => spot.from.map((from) => edge(from, spot, shape)));
    const turned = svg('g', { transform: shape.isDownward && 'matrix(0 1 1 0 0 0)' }, edges);
    const lines = svg('svg', { width, height, 'aria-hidden': 'true' }, turned);
    patch(picture, h('div', { style: `width: ${width}px; height: ${height}px` }, lines, stages.map(box)));
  }

  /** @param {Stage[]} fresh */
  function update(fresh) {
    stages = fresh;
    draw();
  }

  narrowness.addEventListener('change', draw, { signal: viewSignal() });
  return { node, update };
}
