// Drawing the Gantt chart. Each lane is one row of pixels, copied down, so a frame costs little however many bars it has.

import { colour } from 'page/dom.js';
import { TIME_STEPS, clockMark, firstWhere } from 'page/format.js';
import { AXIS_FONT } from 'page/plot.js';

export const RULER = 22;

/**
 * @typedef {object} Scene
 * @property {ReturnType<typeof import('page/lanes.js').stack>} stacked
 * @property {number} from @property {number} to Seconds after `origin`.
 * @property {number | null} origin Unix seconds, or null if times are only in proportion.
 * @property {number | null} now
 * @property {number} gutter @property {number} scroll
 * @property {Map<string, string>} names The hosts' names as they fit the gutter.
 * @property {Set<number>} critical
 * @property {number} chosen A task whose bars are marked.
 */

/** @type {Record<string, string>} Other outcomes are of attempts that were cut short. */
const OUTCOME_COLOURS = { done: 'done', running: 'running', failed: 'failed', retried: 'failed', planned: 'plan' };

/** As it lies in an image's memory. @param {string} name */
const pixelOf = (name) =>
  new Uint32Array(Uint8Array.from([1, 3, 5, 7], (at) => parseInt(`${colour(name)}ff`.slice(at, at + 2), 16)).buffer)[0];

/** @type {ImageData | undefined} */
let image;

/** @param {CanvasRenderingContext2D} context @param {Scene} scene */
export function paint(context, scene) {
  const [{ width, height }, ratio] = [context.canvas, devicePixelRatio];
  const left = Math.round(scene.gutter * ratio);
  if (width <= left || !height) return;
  const scale = (width - left) / (scene.to - scene.from);
  /** @param {number} time */
  const xOf = (time) => Math.round(Math.max(left, Math.min(width, left + (time - scene.from) * scale)));
  /** @param {number} top */
  const yOf = (top) => Math.round((top - scene.scroll + RULER) * ratio);
  if (image?.width !== width || image.height !== height) image = new ImageData(width, height);
  const [pixels, strip] = [new Uint32Array(image.data.buffer).fill(0), new Uint32Array(width)];
  const fills = new Map(Object.entries(OUTCOME_COLOURS).map(([outcome, name]) => [outcome, pixelOf(name)]));
  const [transfer, copy, yielded, wasted] = ['transfer', 'copy', 'yield', 'wasted'].map(pixelOf);
  const [critical, chosen] = [new Path2D(), new Path2D()];

  for (const { bars, top, height: thickness } of scene.stacked.lanes) {
    const [upper, lower] = [Math.max(yOf(top), yOf(scene.scroll)), Math.min(yOf(top + thickness), height)];
    if (upper >= lower) continue;
    const first = Math.max(0, firstWhere(bars, (bar) => bar.end >= scene.from) - 1);
    const seen = bars.slice(first, firstWhere(bars, (bar) => bar.start > scene.to) + 1);
    const [failures, gap] = [/** @type {number[]} */ ([]), Math.round(ratio)];
    strip.fill(0);
    for (const bar of seen) {
      strip.fill(transfer, xOf(bar.assigned), xOf(bar.start)).fill(transfer, xOf(bar.end), xOf(bar.collected));
    }
    for (const bar of seen) {
      if (bar.end < scene.from || bar.start > scene.to) continue;
      const [start, whole] = [xOf(bar.start), xOf(bar.end)];
      const end = whole - start > 3 * gap ? whole - gap : Math.max(whole, start + 1);
      const hasFailed = OUTCOME_COLOURS[bar.outcome] === 'failed';
      strip.fill(bar.copy && !hasFailed ? copy : (fills.get(bar.outcome) ?? wasted), start, end);
      if (bar.yielded) strip.fill(yielded, Math.max(start + 1, xOf(bar.end - bar.yielded)), end);
      if (end < whole) strip.fill(0, end, whole);
      if (hasFailed) failures.push(start);
      const outline = bar.task === scene.chosen ? chosen : scene.critical.has(bar.task) && critical;
      if (outline) outline.rect(start, upper, end - start, lower - upper);
    }
    // However short a failure is, its neighbours must not hide it.
    failures.forEach((start) => strip.fill(fills.get('failed') ?? 0, start, start + 2 * gap));
    for (let y = upper; y < lower; y++) pixels.set(strip, y * width);
  }
  context.putImageData(image, 0, 0);
  context.save();
  Object.assign(context, { strokeStyle: colour('critical'), lineWidth: 1.5 * ratio }).stroke(critical);
  Object.assign(context, { strokeStyle: colour('ink'), lineWidth: 2 * ratio }).stroke(chosen);
  context.scale(ratio, ratio);
  annotate(context, scene, width / ratio, height / ratio);
  context.restore();
}

/** Hosts' names, the ruler and the grid. @param {CanvasRenderingContext2D} context @param {Scene} scene
 * @param {number} width @param {number} height */
function annotate(context, { stacked, from, to, origin, now, gutter, scroll, names }, width, height) {
  const scale = (width - gutter) / (to - from);
  /** @param {string} name */
  const pen = (name) => Object.assign(context, { fillStyle: colour(name) });
  if (now !== null && now > from) pen('running').fillRect(gutter + (now - from) * scale, RULER, 1, height);
  Object.assign(context, { font: AXIS_FONT, textBaseline: 'middle', globalCompositeOperation: 'destination-over' });
  for (const { name, top, height: depth } of stacked.labels) {
    const y = top - scroll + RULER;
    if (y + depth < RULER || y > height) continue;
    const middle = (Math.max(y, RULER) + Math.min(y + depth, height)) / 2;
    if (middle > RULER + 5) pen('ink').fillText(names.get(name) ?? name, 0, middle, gutter - 6);
    pen('line').fillRect(0, y + depth, width, 1);
  }
  pen('line').fillRect(0, RULER - 1, width, 1);
  const step = TIME_STEPS.find((step) => step * scale > 90);
  if (origin === null || !step) return;
  const local = origin - new Date(origin * 1000).getTimezoneOffset() * 60;
  for (let time = Math.ceil((local + from) / step) * step - local; time < to; time += step) {
    const x = Math.round(gutter + (time - from) * scale);
    const mark = clockMark(origin + time, step);
    if (x + 4 + context.measureText(mark).width <= width) pen('muted').fillText(mark, x + 4, RULER / 2);
    pen('line').fillRect(x, 4, 1, height);
  }
}
