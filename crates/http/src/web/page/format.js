// Numbers and times as people read them.

export const [MINUTE, HOUR, DAY] = [60, 3600, 86400];

/** @param {number} value @param {number} least @param {number} most */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

export const figure = new Intl.NumberFormat('en', { maximumSignificantDigits: 9 }).format;

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? '' : 's'}`;

/** @param {number} share */
export const percent = (share) => `${Math.round(share * 100)}%`;

/** A forecast is never certain. @param {number} share */
export const odds = (share) => (share > 0.99 ? 'over 99%' : share < 0.01 ? 'under 1%' : percent(share));

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A path, or one of the `names`, keeps its letters even as the first word. @param {string} text @param {string[]} names */
export function sentence(text, names = []) {
  const [first] = text.split(/[\s,:;]/, 1);
  const isName = names.includes(first) || /[\d./_]/.test(first);
  return (isName ? text : capitalized(text)) + (/[.?]$/.test(text) ? '' : '.');
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 0.0005) return '0s';
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 59.5) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))}s`;
  /** @type {[number, number, string, string]} */
  const [unit, parts, large, small] =
    seconds < HOUR - 0.5 ? [1, 60, 'm', 's'] : seconds < DAY - 30 ? [MINUTE, 60, 'h', 'm'] : [HOUR, 24, 'd', 'h'];
  const units = Math.round(seconds / unit);
  return `${Math.floor(units / parts)}${large}${units % parts ? ` ${units % parts}${small}` : ''}`;
}

/** With no more digits than a rough forecast has earned. @param {number} seconds */
export function roughly(seconds) {
  const unit = seconds < 55 ? 1 : seconds < 55 * MINUTE ? MINUTE : seconds < 36 * HOUR ? HOUR : DAY;
  const units = Math.max(1, Math.round(seconds / unit));
  const step = units > 10 ? 10 ** Math.floor(Math.log10(units)) / 2 : 1;
  return duration(Math.round(units / step) * step * unit);
}

/** @param {number} size */
export function bytes(size) {
  const power = clamp(Math.floor(Math.log2(size) / 10), 0, 4);
  return `${Number((size / 1024 ** power).toPrecision(3))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** @param {number} moment Unix seconds. @param {boolean} withSeconds */
export const timeOfDay = (moment, withSeconds = false) =>
  new Date(moment * 1000).toTimeString().slice(0, withSeconds ? 8 : 5);

/** @param {number} moment */
export function dayOf(moment) {
  const [weekday, month, day] = new Date(moment * 1000).toDateString().split(' ');
  return `${weekday} ${Number(day)} ${month}`;
}

/** With the day unless it is today, and with seconds if `scale` is short. @param {number} moment */
export function clock(moment, scale = HOUR) {
  // As in the terminal, it is the nearest second.
  const day = dayOf(Math.round(moment));
  return `${day === dayOf(Date.now() / 1000) ? '' : `${day} `}${timeOfDay(Math.round(moment), scale < 20 * MINUTE)}`;
}

/** The reader's time zone at that moment, as in `UTC+5:30`. @param {number} moment */
export function zoneName(moment) {
  const parts = new Intl.DateTimeFormat('en', { timeZoneName: 'shortOffset' }).formatToParts(moment * 1000);
  return (parts.find((part) => part.type === 'timeZoneName')?.value ?? '').replace(/^GMT(\+0$)?/, 'UTC');
}

/** Lengths of time that suit the marks on an axis. */
export const TIME_STEPS = [
  ...[0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14, 28, 91, 364].map((count) => count * DAY),
];

/** A mark on an axis of clock time. @param {number} moment @param {number} step */
export function clockMark(moment, step) {
  const time = timeOfDay(moment + 1e-4, step < MINUTE);
  if (step < 1) return time + (moment % 1).toFixed(step < 0.01 ? 3 : step < 0.1 ? 2 : 1).slice(1);
  return step >= DAY || time === '00:00' ? dayOf(moment) : time;
}

/**
 * The first position whose item passes `test`, in a list where all later ones pass too.
 * @template T @param {ArrayLike<T>} items @param {(item: T) => boolean} test
 */
export function firstWhere(items, test) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}
