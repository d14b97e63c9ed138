// Making names and printed text fit to be shown.

// eslint-disable-next-line no-control-regex -- These are a terminal's colours, links, titles and character sets.
const TERMINAL_CODES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])?/g;

/** Without the codes that a terminal would act on. @param {string} text */
export const plain = (text) => text.replace(TERMINAL_CODES, '');

/** How many items all the lists begin with. @param {string[][]} lists */
function sharedStart([first, ...others]) {
  const end = first.findIndex((item, at) => others.some((list) => list[at] !== item));
  return end < 0 ? first.length : end;
}

/**
 * The labels in at most so many letters. Those that differ still do, as what they have in common goes first.
 * @param {string[]} labels @param {number} room
 */
export function shortened(labels, room) {
  const most = Math.max(4, Math.floor(room));
  const distinct = [...new Set(labels)];
  const spelled = distinct.map((label) => [...label]);
  const long = spelled.filter((letters) => letters.length > most);
  if (!long.length) return labels;
  /** @param {string[]} letters @param {number} head How many to keep from the start. */
  const cut = (letters, head, length = most) =>
    letters.length <= length
      ? letters.join('')
      : `${letters.slice(0, head).join('')}…${letters.slice(letters.length - (length - 1 - head)).join('')}`;
  const start = sharedStart(long);
  const end = sharedStart(long.map((letters) => letters.slice(start).toReversed()));
  /** The part that differs, with as much before it as there is room for. @param {string[]} letters */
  function middle(letters) {
    const to = letters.length - end;
    const from = Math.max(0, Math.min(start, to - (most - 2)));
    return [...(from ? ['…'] : []), ...letters.slice(from, to), ...(end ? ['…'] : [])];
  }
  const half = Math.floor((most - 1) / 2);
  /** @type {((letters: string[], index: number) => string)[]} From the easiest to read to the one that cannot fail. */
  const ways = [
    (letters) => cut(letters, half),
    (letters) => cut(letters, 0),
    (letters) => cut(letters, most - 1),
    (letters) => cut(middle(letters), half),
    (letters, index) => {
      const length = Math.max(1, most - `~${index + 1}`.length);
      return `${cut(middle(letters), length - 1, length)}~${index + 1}`;
    },
  ];
  let short = distinct;
  for (const way of ways) {
    short = spelled.map((letters, index) => (letters.length > most ? way(letters, index) : distinct[index]));
    if (new Set(short).size === short.length) break;
  }
  const byLabel = new Map(distinct.map((label, index) => [label, short[index]]));
  return labels.map((label) => byLabel.get(label) ?? label);
}
