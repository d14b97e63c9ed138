// Laying bars out: a band for each host, and in it a lane for each slot.

import { PlannedBar } from 'page/bars.js';
import { clamp } from 'page/format.js';

/** @typedef {{ name: string, actual: Bar[][], planned: Bar[][] }} Band */
/** @typedef {{ bars: Bar[], top: number, height: number }} Lane */
/** @typedef {'both' | 'actual' | 'planned'} Showing */

/** Times come from several messages, so neighbours on one slot can seem to overlap by this much. */
const SLACK = 0.25;
const [BAND_GAP, LEAST_BAND, COMFORTABLE_HEIGHT] = [7, 14, 400];

/** Attempts do not know their slots, so each takes the first lanes that are free. @param {Bar[]} bars */
export function pack(bars) {
  /** @type {Bar[][]} */
  const lanes = [];
  for (const bar of bars.toSorted((one, other) => one.start - other.start)) {
    const begun = bar.start + Math.min(SLACK, (bar.end - bar.start) / 2);
    for (let index = 0, wanted = bar.slots; wanted > 0; index++) {
      const lane = (lanes[index] ??= []);
      if (lane.length && (lane[lane.length - 1].end > begun || lane[lane.length - 1] === bar)) continue;
      lane.push(bar);
      wanted--;
    }
  }
  return lanes;
}

/** Each host's lanes, with the plan's lengths times `scale`. @param {FirstPlan} plan @param {number} scale */
export function plannedLanes(plan, scale) {
  const hosts = plan.hosts.map(() => /** @type {Bar[][]} */ ([]));
  plan.host.forEach((host, at) => {
    const [lanes, bar] = [hosts[host], new PlannedBar(plan, at, scale)];
    while (lanes.length < plan.slot[at] + bar.slots) lanes.push([]);
    for (let slot = 0; slot < bar.slots; slot++) lanes[plan.slot[at] + slot].push(bar);
  });
  hosts.flat().forEach((lane) => lane.sort((one, other) => one.start - other.start));
  return new Map(plan.hosts.map((name, host) => [name, hosts[host]]));
}

/** Gives each band and lane its place. With both shown, a thin planned lane lies under each actual one.
 * @param {Band[]} bands @param {Showing} showing */
export function stack(bands, showing) {
  /** @param {Band} band */
  const depth = (band) =>
    showing === 'both' ? Math.max(band.actual.length, band.planned.length) : band[showing].length;
  const pitch = clamp(Math.floor(COMFORTABLE_HEIGHT / bands.reduce((sum, band) => sum + depth(band), 0)), 7, 26);
  const [thin, gap] = [showing === 'both' ? Math.round(pitch / 4.5) : 0, pitch > 14 ? 3 : 1];
  /** @type {Lane[]} */
  const lanes = [];
  let bottom = 0;
  const labels = bands.filter(depth).map((band) => {
    const [top, height] = [bottom, Math.max(LEAST_BAND, depth(band) * pitch) + BAND_GAP];
    const own = Math.floor((height - BAND_GAP) / depth(band));
    for (let slot = 0; slot < depth(band); slot++) {
      const [at, thick] = [top + Math.ceil((BAND_GAP + gap) / 2) + slot * own, own - gap - thin];
      lanes.push({ bars: band[showing === 'planned' ? showing : 'actual'][slot] ?? [], top: at, height: thick });
      if (thin) lanes.push({ bars: band.planned[slot] ?? [], top: at + thick + (thin > 2 ? 1 : 0), height: thin });
    }
    bottom += height;
    return { name: band.name, top, height };
  });
  return { labels, lanes: lanes.filter((lane) => lane.bars.length), height: bottom };
}
