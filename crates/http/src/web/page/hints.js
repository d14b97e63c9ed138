// The service's advice names commands. Where the page can do the same, it names its own button first.

import { h } from 'page/dom.js';
import { plain } from 'page/labels.js';
import { prose } from 'page/parts.js';

/** @type {[RegExp, string][]} */
const OWN_WAYS = [
  [/`gleaner resume[^`]*`/, 'Resume'],
  [/`gleaner retry[^`]*`/, 'Retry'],
  [/`gleaner logs[^`]*`/, 'opening the task'],
  [/`gleaner cancel [^` ]+ [^`]+`/, 'Cancel this task, in the task’s view'],
  [/`gleaner host enable[^`]*`/, 'Enable, on the host’s page'],
  [/`gleaner status[^`]* --(?:state|tasks)[^`]*`/, 'the Tasks tab'],
  [/add `--max-fails none`|give a larger number, or `none`/, 'press Retry without stopping'],
];

/** @param {string} text @param {boolean} hasButtons A report has none. @returns {(Node | string)[]} */
export function withHints(text, hasButtons) {
  for (const [command, ownWay] of hasButtons ? OWN_WAYS : []) {
    const found = command.exec(text);
    if (!found) continue;
    const before = text.slice(0, found.index);
    const name = /(^|\. )$/.test(before) ? ownWay[0].toUpperCase() + ownWay.slice(1) : ownWay;
    return [
      ...withHints(before, true),
      h('span', { class: 'hint' }, h('b', {}, name), ' (or '),
      ...prose(plain(found[0])),
      h('span', { class: 'hint' }, ')'),
      ...withHints(text.slice(found.index + found[0].length), true),
    ];
  }
  return prose(plain(text));
}
