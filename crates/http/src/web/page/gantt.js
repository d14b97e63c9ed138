// The Gantt chart's controls: zooming, panning, and choosing a bar by pointer or by key.

import { h, keepDrawn } from 'page/dom.js';
import { clamp, counted, duration, firstWhere } from 'page/format.js';
import { shortened } from 'page/labels.js';
import { stack } from 'page/lanes.js';
import { RULER, paint } from 'page/paint.js';
import { legend, showTip, switcher } from 'page/parts.js';

/** @typedef {import('page/lanes.js').Lane} Lane */

const [TALLEST, SHORTEST_SPAN, ZOOM_STEP] = [520, 0.05, 1.6];
const MEANINGS = {
  done: 'done',
  running: 'running',
  failed: 'failed',
  copy: 'copy',
  'cut short': 'wasted',
  transfer: 'transfer',
  yielding: 'yield',
  plan: 'plan',
};

/** @param {Bar} bar @param {boolean} isTimed */
function describeBar({ host, outcome, copy, assigned, start, end, collected, yielded }, isTimed) {
  const moving = start - assigned + collected - end;
  return [
    `${outcome} on ${host}${copy ? ', as a copy' : ''}${isTimed ? ` · ${duration(end - start)}` : ''}`,
    moving >= 0.05 && `${duration(moving)} moving files`,
    yielded >= 0.05 && `${duration(yielded)} yielding to owners`,
  ]
    .filter(Boolean)
    .join('\n');
}

/**
 * Without `open`, there is only a plan.
 * @param {(task: number) => Promise<string>} labelOf @param {(task: number) => void} [open]
 */
export function ganttChart(labelOf, open) {
  /** @type {import('page/paint.js').Scene} */
  const scene = {
    stacked: stack([], 'both'),
    from: 0,
    to: 1,
    origin: 0,
    now: null,
    gutter: 60,
    names: new Map(),
    scroll: 0,
    critical: new Set(),
    chosen: -1,
  };
  /** @type {import('page/lanes.js').Showing} */
  let showing = open ? 'both' : 'planned';
  /** @type {import('page/lanes.js').Band[]} */
  let bands = [];
  /** @type {{ lane: number, bar: Bar } | null} */
  let choice = null;
  let [extent, isZoomed, frame, dragged] = [1, false, 0, 0];

  const canvas = h('canvas');
  const sheet = h('div', {}, canvas);
  const scroller = h(
    'div',
    { class: 'scroller', tabindex: 0, role: 'application', onscroll: redraw, onkeydown: press },
    sheet,
  );
  const [tip, key] = [h('div', { class: 'tip', role: 'status', hidden: true }), h('div')];
  const pixelsASecond = () => (canvas.clientWidth - scene.gutter) / (scene.to - scene.from);
  const timeAt = (/** @type {number} */ x) => scene.from + (x - scene.gutter) / pixelsASecond();

  function redraw() {
    frame ||= requestAnimationFrame(() => {
      const [whole, context] = [scene.stacked.height + RULER + 1, canvas.getContext('2d')];
      [sheet.style.height, canvas.style.height] = [`${whole}px`, `${Math.min(whole, TALLEST)}px`];
      const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) =>
        Math.round(size * devicePixelRatio),
      );
      if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
      const longest = bands.reduce((most, band) => Math.max(most, band.name.length), 4);
      [scene.gutter, scene.scroll, frame] = [
        Math.min(6.6 * longest + 16, canvas.clientWidth / 4),
        scroller.scrollTop,
        0,
      ];
      const names = bands.map((band) => band.name);
      scene.names = new Map(shortened(names, scene.gutter / 6.6 - 1).map((short, at) => [names[at], short]));
      if (context) paint(context, scene);
    });
  }

  /** @param {number} from @param {number} span */
  function look(from, span) {
    scene.from = clamp(from, 0, extent - span);
    [scene.to, isZoomed] = [scene.from + span, span < extent];
    redraw();
  }

  /** @param {number} factor */
  function zoom(factor, about = choice ? clamp(choice.bar.start, scene.from, scene.to) : (scene.from + scene.to) / 2) {
    const span = clamp((scene.to - scene.from) / factor, Math.min(SHORTEST_SPAN, extent), extent);
    look(about - ((about - scene.from) * span) / (scene.to - scene.from), span);
  }

  /** @param {typeof choice} chosen */
  function choose(chosen, x = 0, y = 0) {
    [choice, scene.chosen] = [chosen, chosen?.bar.task ?? -1];
    redraw();
    if (!chosen) return showTip(tip, '');
    const words =
      describeBar(chosen.bar, scene.origin !== null) +
      (scene.critical.has(scene.chosen) ? '\non the critical path' : '');
    /** @param {string} label */
    const tell = (label) => choice === chosen && showTip(tip, `${label}\n${words}`, x, y);
    tell(`task ${chosen.bar.task + 1}`);
    labelOf(chosen.bar.task).then(tell, () => {});
  }

  /** @param {Lane} lane @param {number} time */
  const nearest = ({ bars }, time) =>
    Math.min(
      bars.length - 1,
      firstWhere(bars, (bar) => bar.end > time),
    );

  /** @param {MouseEvent} event */
  function point({ offsetX: x, offsetY: y }) {
    const [{ lanes }, depth, time, reach] = [scene.stacked, y - RULER + scene.scroll, timeAt(x), 3 / pixelsASecond()];
    const lane = firstWhere(lanes, ({ top, height }) => top + height >= depth);
    const bar = lanes[lane]?.top <= depth + 2 && y > RULER && lanes[lane].bars[nearest(lanes[lane], time)];
    choose(
      bar && x > scene.gutter && bar.assigned - reach < time && time < bar.collected + reach ? { lane, bar } : null,
      x,
      y,
    );
  }

  /** Moves the choice by so many lanes and bars, and brings it into view. @param {number} down @param {number} along */
  function step(down, along) {
    const index = choice ? clamp(choice.lane + down, 0, scene.stacked.lanes.length - 1) : 0;
    const [lane, span] = [scene.stacked.lanes[index], scene.to - scene.from];
    if (!lane) return;
    const at = choice
      ? nearest(lane, (choice.bar.start + choice.bar.end) / 2 - 1e-6) + along
      : nearest(lane, scene.from);
    const bar = lane.bars[clamp(at, 0, lane.bars.length - 1)];
    if (bar.start < scene.from || bar.end > scene.to) look(bar.start - span / 4, span);
    scroller.scrollTop = clamp(scroller.scrollTop, lane.top + lane.height + 2 * RULER - TALLEST, lane.top - 4);
    const x = scene.gutter + (bar.start - scene.from) * pixelsASecond();
    choose({ lane: index, bar }, x, lane.top + lane.height + RULER - scroller.scrollTop - 8);
  }

  /** @param {KeyboardEvent} event */
  function press(event) {
    /** @type {Record<string, (() => unknown) | undefined>} */
    const keys = {
      ArrowLeft: () => step(0, -1),
      ArrowRight: () => step(0, 1),
      ArrowUp: () => step(-1, 0),
      ArrowDown: () => step(1, 0),
      '+': () => zoom(ZOOM_STEP),
      '=': () => zoom(ZOOM_STEP),
      '-': () => zoom(1 / ZOOM_STEP),
      0: () => zoom(0),
      Enter: () => choice && open?.(choice.bar.task),
      Escape: () => choose(null),
    };
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]?.();
  }

  /** @param {number} pixels */
  const pan = (pixels) => look(scene.from + pixels / pixelsASecond(), scene.to - scene.from);
  canvas.addEventListener(
    'wheel',
    (event) => {
      // A pinch on a touchpad comes with Ctrl too.
      if (event.ctrlKey || event.metaKey) zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 120), timeAt(event.offsetX));
      else if (isZoomed && Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX);
      else return;
      event.preventDefault();
      choose(null);
    },
    { passive: false },
  );
  canvas.onpointerdown = ({ pointerId }) => {
    dragged = 0;
    canvas.setPointerCapture(pointerId);
  };
  canvas.onpointermove = (event) => {
    if (event.buttons !== 1) return point(event);
    dragged += Math.abs(event.movementX);
    pan(-event.movementX);
    choose(null);
  };
  canvas.onpointerleave = ({ pointerType }) => pointerType === 'mouse' && choose(null);
  canvas.onclick = (event) => {
    point(event);
    if (choice && dragged < 4) open?.(choice.bar.task);
  };
  keepDrawn(scroller, redraw);

  function restack() {
    const hasPlan = bands.some((band) => band.planned.length);
    scene.stacked = stack(bands, showing === 'both' && !hasPlan ? 'actual' : showing);
    extent = 1.01 * scene.stacked.lanes.reduce((end, { bars }) => Math.max(end, bars[bars.length - 1].collected), 0.01);
    look(scene.from, isZoomed ? Math.min(extent, scene.to - scene.from) : extent);
  }

  /**
   * @param {import('page/lanes.js').Band[]} fresh @param {number} attempts
   * @param {Pick<import('page/paint.js').Scene, 'origin' | 'now' | 'critical'>} setting
   */
  function update(fresh, attempts, setting) {
    bands = fresh;
    Object.assign(scene, setting);
    scroller.ariaLabel = `Gantt chart of ${counted(attempts, open ? 'attempt' : 'task')}. Arrow keys choose a bar.`;
    key.replaceChildren(legend({ ...(open && MEANINGS), ...(scene.critical.size && { 'critical path': 'critical' }) }));
    restack();
  }

  /** @param {string} text @param {string} name @param {number} factor */
  const zoomer = (text, name, factor) =>
    h('button', { type: 'button', 'aria-label': name, title: name, onclick: () => zoom(factor) }, text);
  /** @type {Record<string, import('page/lanes.js').Showing>} */
  const showings = { Both: 'both', Actual: 'actual', Plan: 'planned' };
  const controls = h(
    'div',
    { class: 'controls' },
    open &&
      switcher('Show', showings, showing, (value) => {
        showing = value;
        choose(null);
        restack();
      }),
    h(
      'div',
      { class: 'switcher' },
      zoomer('−', 'Zoom out', 1 / ZOOM_STEP),
      zoomer('+', 'Zoom in', ZOOM_STEP),
      zoomer('Fit', 'Fit all', 0),
    ),
  );
  const hint = h('small', { class: 'wide' }, 'Ctrl + scroll zooms · drag pans · arrow keys choose');
  const node = h('div', { class: 'gantt' }, h('div', { class: 'chart' }, scroller, tip), h('footer', {}, key, hint));
  return { node, controls, update };
}
