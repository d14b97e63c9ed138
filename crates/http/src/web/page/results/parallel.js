// Parallel coordinates: an axis for each parameter and value, and a line for each row. A drag along an axis filters.

import { colour, h, patch, svg, viewSignal } from 'page/dom.js';
import { figure } from 'page/format.js';
import { shortened } from 'page/labels.js';
import { card, showTip } from 'page/parts.js';
import { logToggle } from 'page/results/controls.js';
import { anyOf, parseFilter } from 'page/results/filters.js';
import { axisOf, levelsOf, ramp, rampKey, varies } from 'page/results/scales.js';
import { nameOf, withSpread } from 'page/results/sheet.js';

const HEIGHT = 300;
const NARROWEST_GAP = 104;
const BRUSH_WIDTH = 28;
const SHADES = 24;
/** With more rows, lines that are within a few pixels of each other between two axes are drawn as one. */
const MOST_DRAWN_APART = 2000;
const COARSE_STEPS = 64;
const LINES_IN_A_FRAME = 2500;
/** So near, in pixels, the pointer is on a line. */
const REACH = 6;

/** @typedef {import('page/results/scales.js').Axis & { places: Float32Array }} PlacedAxis */

/**
 * The pieces of line between neighbouring axes, as `[gap, from, to]`, for each shade. Where several coincide, the best stays.
 * @param {PlacedAxis[]} axes @param {number[]} rows @param {(row: number) => number} shadeOf
 */
function piecesOf(axes, rows, shadeOf) {
  const steps = rows.length > MOST_DRAWN_APART ? COARSE_STEPS : HEIGHT;
  const shades = rows.map(shadeOf);
  /** @type {number[][][]} */
  const pieces = d3.range(SHADES + 1).map(() => []);
  for (let gap = 0; gap + 1 < axes.length; gap++) {
    const from = axes[gap].places;
    const to = axes[gap + 1].places;
    // For each pair of steps, 1 more than the index of its best row.
    const chosen = new Int32Array(steps * steps);
    rows.forEach((row, index) => {
      const pair = Math.floor(from[row] * steps) * steps + Math.floor(to[row] * steps);
      if (pair >= 0 && (!chosen[pair] || shades[index] > shades[chosen[pair] - 1])) chosen[pair] = index + 1;
    });
    for (const entry of chosen)
      if (entry) pieces[shades[entry - 1]].push([gap, from[rows[entry - 1]], to[rows[entry - 1]]]);
  }
  return pieces;
}

/** A canvas that draws many lines over several frames, so that the page answers meanwhile. */
function layer() {
  const canvas = h('canvas');
  const signal = viewSignal();
  let frame = 0;
  /** @param {number[][][]} pieces @param {(shade: number) => string} colourOf @param {number} gap @param {number} width */
  function draw(pieces, colourOf, gap, width) {
    cancelAnimationFrame(frame);
    Object.assign(canvas, { width: width * devicePixelRatio, height: HEIGHT * devicePixelRatio });
    const context = canvas.getContext('2d');
    if (!context) return;
    const queue = pieces.flatMap((ofShade, shade) => ofShade.map((piece) => ({ piece, shade })));
    const colours = pieces.map((_, shade) => colourOf(shade));
    context.scale(devicePixelRatio, devicePixelRatio);
    // Lines of one pixel are far quicker to draw.
    Object.assign(
      context,
      queue.length > 600
        ? { lineWidth: 1 / devicePixelRatio, globalAlpha: 0.55 }
        : { lineWidth: 1.5, globalAlpha: 0.8 },
    );
    const drawSome = () => {
      for (const { piece, shade } of queue.splice(0, LINES_IN_A_FRAME)) {
        context.strokeStyle = colours[shade];
        context.beginPath();
        context.moveTo((piece[0] + 0.5) * gap, (1 - piece[1]) * HEIGHT);
        context.lineTo((piece[0] + 1.5) * gap, (1 - piece[2]) * HEIGHT);
        context.stroke();
      }
      canvas.ariaBusy = queue.length ? 'true' : null;
      if (queue.length && !signal.aborted) frame = requestAnimationFrame(drawSome);
    };
    drawSome();
  }
  return { canvas, draw };
}

/** The filter for the part of an axis between two heights. @param {PlacedAxis} axis @param {number[]} heights */
function filterOf({ names, numberAt }, heights) {
  const [high, low] = heights.map((height) => numberAt(1 - height / HEIGHT));
  if (names) {
    const levels = d3.range(Math.max(0, Math.ceil(low)), Math.min(names.count - 1, Math.floor(high)) + 1);
    return levels.length ? anyOf(levels.map(names.text)) : '';
  }
  // An end has as many digits as it takes to tell one pixel from the next.
  const ends = heights.toReversed().map((height, end) => {
    const number = [low, high][end];
    const pixel = Math.abs(numberAt(1 - (height + 1) / HEIGHT) - number);
    const digits = Math.ceil(Math.log10(Math.abs(number) / pixel)) + 1;
    return Number(number.toPrecision(Math.max(1, Math.min(17, digits || 1))));
  });
  return ends.join('..');
}

/** The heights between which a filter passes rows, or `null`. @param {PlacedAxis} axis @param {string} text @param {number[]} rows */
function heightsOf(axis, text, rows) {
  const filter = text && parseFilter(text);
  if (!filter) return null;
  const half = axis.names ? 0.4 / axis.names.count : 0.015;
  const [low, high] =
    filter.bounds && !axis.names
      ? filter.bounds.map((bound) => (Number.isFinite(bound) ? axis.place(bound) : bound))
      : d3
          .extent(
            rows.filter((row) => filter.passes(axis.column, row)),
            (row) => axis.places[row],
          )
          .map((end, index) => (end ?? NaN) + (index ? half : -half));
  const heights = [high, low].map((place) => (1 - Math.max(0, Math.min(1, place))) * HEIGHT);
  return heights[0] < heights[1] ? /** @type {[number, number]} */ (heights) : null;
}

/** @param {import('page/results/choices.js').Choices} choices @param {(row: number) => void} open */
export function resultParallel(choices, open) {
  const behind = layer();
  const front = layer();
  const marked = svg('g', { class: 'marked' });
  const pointed = svg('polyline', { class: 'pointed' });
  const rulers = svg('g', {});
  const brushes = svg('g', {});
  const drawing = svg('svg', { height: HEIGHT }, marked, pointed, rulers, brushes);
  const tip = h('div', { class: 'tip', hidden: true });
  const titles = h('div', { class: 'titles' });
  const area = h('div', { class: 'area', role: 'img' }, behind.canvas, front.canvas, drawing, tip);
  const inner = h('div', {}, titles, area);
  const frame = h('div', { class: 'results-parallel' }, inner);
  const key = h('div');
  const node = card(
    'Parallel coordinates',
    h('small', {}, 'drag along an axis to filter, and click on it to let go'),
    frame,
    key,
  );

  /** @type {Findings | null} */
  let shown = null;
  /** @type {PlacedAxis[]} */
  let axes = [];
  /** @type {number[]} The rows with a result, whatever the filters say. */
  let all = [];
  let gap = NARROWEST_GAP;
  /** What the axes were laid out for, and whether the rows behind them have been drawn. */
  let layout = '';
  let hasBackdrop = false;
  /** @type {string | null} The heading of the axis that is being dragged along. */
  let dragged = null;

  /** @type {import('d3-brush').BrushBehavior<PlacedAxis>} */
  const brush = d3.brushY();
  brush.extent([
    [-BRUSH_WIDTH / 2, 0],
    [BRUSH_WIDTH / 2, HEIGHT],
  ]);
  brush.on('start brush end', ({ type, selection, sourceEvent }, axis) => {
    if (!sourceEvent) return;
    dragged = type === 'end' ? null : axis.column.heading;
    if (type !== 'start') choices.setFilter(axis.column.heading, selection ? filterOf(axis, selection) : '');
  });

  /** @param {number} row */
  const pointsOf = (row) =>
    axes
      .flatMap(({ places }, index) => (places[row] >= 0 ? `${(index + 0.5) * gap},${(1 - places[row]) * HEIGHT}` : []))
      .join(' ');

  /** The row whose line is under the pointer. @param {MouseEvent} event */
  function rowAt(event) {
    const [x, y] = d3.pointer(event, area);
    const index = Math.floor(x / gap - 0.5);
    const along = x / gap - 0.5 - index;
    if (!shown || dragged || !axes[index] || !axes[index + 1] || Math.min(along, 1 - along) * gap < BRUSH_WIDTH / 2)
      return;
    const from = axes[index].places;
    const to = axes[index + 1].places;
    /** @param {number} row */
    const distance = (row) => Math.abs((1 - from[row] - along * (to[row] - from[row])) * HEIGHT - y);
    const nearest = shown.plotted[d3.minIndex(shown.plotted, distance)];
    return distance(nearest) < REACH ? nearest : undefined;
  }
  /** @param {MouseEvent} event */
  function point(event) {
    const row = event.type === 'pointerleave' ? undefined : rowAt(event);
    const value = shown?.value;
    pointed.setAttribute('points', row === undefined ? '' : pointsOf(row));
    area.style.cursor = row === undefined ? '' : 'pointer';
    const text =
      row !== undefined && shown && value
        ? `${nameOf(shown.sheet, row)}\n${value.heading} ${withSpread(value, row)}`
        : '';
    const [x, y] = d3.pointer(event, area);
    showTip(tip, text, x, Math.min(y, HEIGHT - 90));
  }
  area.onpointermove = area.onpointerleave = point;
  area.onclick = (event) => {
    const row = rowAt(event);
    if (row !== undefined) open(row);
  };

  /** @param {Findings} findings @param {Column[]} columns */
  function layOut({ sheet }, columns) {
    axes = columns.map((column) => {
      const axis = axisOf(column, all, choices);
      const places = new Float32Array(sheet.hasResult.length).fill(NaN);
      for (const row of all) places[row] = axis.at(row);
      return { ...axis, places };
    });
    gap = Math.max(NARROWEST_GAP, Math.floor(frame.clientWidth / axes.length));
    inner.style.width = `${gap * axes.length}px`;
    const names = shortened(
      columns.map(({ heading }) => heading),
      Math.floor(gap / 7.5),
    );
    patch(
      titles,
      axes.map((axis, index) =>
        h('div', {}, h('b', { title: axis.column.heading }, names[index]), logToggle('log', axis, choices)),
      ),
    );
    /** @param {PlacedAxis} axis @param {number} index */
    const ruler = (axis, index) =>
      svg(
        'g',
        { class: 'ruler', transform: `translate(${(index + 0.5) * gap})` },
        svg('line', { y2: HEIGHT }),
        axis
          .marks(axis.names ? 18 : 10)
          .map(({ place, text }) =>
            svg(
              'text',
              { x: 0, y: (1 - place) * HEIGHT, dx: text.length > 7 ? 0 : -6, class: text.length > 7 && 'long-mark' },
              text,
            ),
          ),
      );
    patch(rulers, axes.map(ruler));
    d3.select(brushes)
      .selectAll(':scope > g')
      .data(axes)
      .join('g')
      .attr('data-axis', (axis) => axis.column.heading)
      .attr('transform', (_, index) => `translate(${(index + 0.5) * gap})`)
      .call(/** @type {any} */ (brush));
    hasBackdrop = false;
  }

  /** @param {Findings} findings */
  function update(findings) {
    const { sheet, params, value, direction, plotted, best } = findings;
    // New results wait for the end of a drag, as they may move the axis under it.
    if (dragged && sheet !== shown?.sheet) return;
    if (sheet !== shown?.sheet) {
      all = sheet.rows.filter((row) => sheet.hasResult[row]);
      layout = '';
    }
    shown = findings;
    /** @param {Column} column */
    const suits = (column) =>
      all.some((row) => Number.isFinite(column.numbers[row])) || levelsOf(column, all).count <= 20;
    const others = sheet.columns.filter(
      (column) => column.kind === 'value' && column !== value && varies(column, all) && suits(column),
    );
    const columns = value ? [...params, ...others, value] : [];
    node.hidden = columns.length < 2 || !all.length;
    if (node.hidden) return;
    const wanted = JSON.stringify([
      frame.clientWidth,
      colour('ink'),
      columns.map(({ heading }) => [heading, choices.get(`scale.${heading}`)]),
    ]);
    if (layout !== wanted) layOut(findings, columns);
    layout = wanted;

    const width = gap * axes.length;
    behind.canvas.hidden = plotted.length === all.length;
    if (!behind.canvas.hidden && !hasBackdrop) {
      behind.draw(
        piecesOf(axes, all, () => 0),
        () => colour('line'),
        gap,
        width,
      );
      hasBackdrop = true;
    }
    const { places, column: judged } = axes[axes.length - 1];
    /** Shade 0 is for rows that lack the value. @param {number} row */
    const shadeOf = (row) =>
      places[row] >= 0 ? 1 + Math.floor((direction === 'low' ? 1 - places[row] : places[row]) * SHADES) : 0;
    const colourOf = ramp();
    front.draw(
      piecesOf(axes, plotted, shadeOf),
      (shade) => (shade ? colourOf((shade - 1) / (SHADES - 1)) : colour('plan')),
      gap,
      width,
    );
    patch(
      marked,
      [...best.keys()].slice(0, 1).map((row) => svg('polyline', { points: pointsOf(row) })),
    );
    d3.select(brushes)
      .selectAll(':scope > g')
      .each(function (_, index) {
        const { heading } = axes[index].column;
        if (heading !== dragged)
          brush.move(/** @type {any} */ (d3.select(this)), heightsOf(axes[index], choices.filter(heading), all));
      });
    const [least = 0, most = 0] = d3.extent(all, (row) => (places[row] >= 0 ? judged.numbers[row] : undefined));
    patch(key, rampKey(findings, least, most));
    area.ariaLabel = `${figure(plotted.length)} of ${figure(all.length)} rows across ${columns.map(({ heading }) => heading).join(', ')}`;
  }

  return { node, update };
}
