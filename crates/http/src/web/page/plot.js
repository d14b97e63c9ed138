// uPlot, in the page's colours and at its parent's width.

import { colour, h, keepDrawn, viewSignal } from 'page/dom.js';
import { TIME_STEPS, clockMark } from 'page/format.js';
import { showTip } from 'page/parts.js';

export const AXIS_FONT = '11px system-ui, sans-serif';
/** The width of a letter or digit in that font, or a little more. */
export const LETTER = 7;

/** @param {(value: number, step: number) => string} mark @param {PlotAxis} more @returns {PlotAxis} */
export const axis = (mark, more = {}) => ({
  font: AXIS_FONT,
  stroke: () => colour('muted'),
  grid: { stroke: () => colour('grid'), width: 1 },
  ticks: { show: false },
  size: 48,
  values: (_plot, marks, _axis, _space, step) => marks.map((value) => (value == null ? '' : mark(value, step))),
  ...more,
});

/** The width of an upright axis whose longest mark is not cut off. @param {Plot} _plot @param {string[] | null} marks */
export const fitted = (_plot, marks) => Math.max(40, ...(marks ?? []).map((mark) => LETTER * mark.length + 14));

export const clockAxis = () => axis(clockMark, { size: 26, space: 72, incrs: TIME_STEPS });

/** A line with a tint beneath it. @param {string} name Of its colour. */
export const area = (name, tint = '22') => ({
  stroke: () => colour(name),
  fill: () => colour(name) + tint,
  width: 2,
  points: { show: false },
});

/**
 * `overlay` draws between the grid and the series, in canvas pixels. `describe` gives the words for the point under the pointer.
 * @param {Omit<PlotOptions, 'width'>} options
 * @param {{ overlay?: (plot: Plot) => void, describe?: (plot: Plot, index: number) => string }} extras
 */
export function chart(options, { overlay, describe }) {
  const tip = h('div', { class: 'tip', hidden: true });
  const node = h('div', { class: 'chart', role: 'img', style: `min-height: ${options.height}px` });
  /** @param {Plot} plot */
  const point = (plot) => {
    const { idx: index, left = 0, top = 0 } = plot.cursor;
    showTip(tip, index == null || left < 0 ? '' : (describe?.(plot, index) ?? ''), left, top);
  };
  /** @param {Plot} plot */
  const draw = (plot) => {
    const { ctx, bbox } = plot;
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left - 4, 0, bbox.width + 8, bbox.top + bbox.height + 4);
    ctx.clip();
    overlay?.(plot);
    ctx.restore();
  };
  const cursor = { y: false, drag: { x: false, y: false }, points: { show: false } };
  // The padding on the right has room for half of a mark at the very end.
  const usual = { width: 300, legend: { show: false }, cursor, hooks: { drawAxes: [draw], setCursor: [point] } };
  const plot = new uPlot({ ...usual, padding: [18, 32, 0, 0], ...options }, [], node);
  plot.over.append(tip);
  const fit = (width = node.clientWidth) =>
    width && width !== plot.width && plot.setSize({ width, height: options.height });
  keepDrawn(
    node,
    () => fit(),
    () => plot.redraw(false),
  );
  viewSignal().addEventListener('abort', () => plot.destroy());
  /** @param {PlotData} data @param {string} summary For those who cannot see it. */
  const show = (data, summary) => {
    node.ariaLabel = summary;
    fit();
    plot.setData(data);
  };
  return { node, plot, show };
}

/** Begins a path through points given as values. @param {Plot} plot @param {number[][]} points */
export function trace(plot, points) {
  plot.ctx.beginPath();
  points.forEach(([x, y]) => plot.ctx.lineTo(plot.valToPos(x, 'x', true), plot.valToPos(y, 'y', true)));
}

/** Strokes the path with dashes. @param {Plot} plot @param {string} name Of the colour. */
export function dash({ ctx }, name) {
  Object.assign(ctx, { strokeStyle: colour(name), lineWidth: 1.5 * devicePixelRatio });
  ctx.setLineDash([4 * devicePixelRatio, 3 * devicePixelRatio]);
  ctx.stroke();
}

/** An upright line with a word on it. @param {Plot} plot @param {number} value @param {string} word @param {string} name */
export function flag(plot, value, word, name, isLow = false) {
  const { ctx, bbox } = plot;
  const [x, gap] = [plot.valToPos(value, 'x', true), 5 * devicePixelRatio];
  ctx.beginPath();
  ctx.moveTo(x, bbox.top - (isLow ? 0 : 3 * gap));
  ctx.lineTo(x, bbox.top + bbox.height);
  dash(plot, name);
  const isLeft = x > bbox.left + bbox.width - 14 * gap;
  const font = `600 ${11 * devicePixelRatio}px system-ui, sans-serif`;
  Object.assign(ctx, { font, fillStyle: colour(name), textAlign: isLeft ? 'right' : 'left', textBaseline: 'bottom' });
  ctx.fillText(word, x + (isLeft ? -gap : gap), isLow ? bbox.top + bbox.height * 0.6 : bbox.top - gap / 2);
}
