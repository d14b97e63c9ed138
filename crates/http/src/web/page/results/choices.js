// What the user has chosen to see. It is kept in the address, so that a reload or a link shows the same.

import { rememberQuery } from 'page/address.js';
import { viewSignal } from 'page/dom.js';

/** Browsers refuse to change the address many times in a second. */
const REMEMBER_MS = 250;
const FILTER = 'where.';

export class Choices {
  #query;
  #changed;
  #signal = viewSignal();
  #timer = 0;

  /** @param {URLSearchParams} query @param {(key: string) => void} changed */
  constructor(query, changed) {
    this.#query = query;
    this.#changed = changed;
  }

  /** `null` if the user has not said. @param {string} key */
  get(key) {
    return this.#query.get(key);
  }

  /** @param {string} key */
  list(key) {
    return this.#query.getAll(key).filter(Boolean);
  }

  /** With no value, it is as if the user had not said. @param {string} key @param {string[]} values */
  set(key, ...values) {
    this.#query.delete(key);
    values.forEach((value) => this.#query.append(key, value));
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#signal.aborted || rememberQuery(this.#query), REMEMBER_MS);
    this.#changed(key);
  }

  /** @param {string} key @param {string} value @param {boolean} isIn */
  include(key, value, isIn) {
    this.set(key, ...this.list(key).filter((other) => other !== value), ...(isIn ? [value] : []));
  }

  /** Gives a value a column, or takes that away. @param {string} name @param {boolean} isShown */
  showValue(name, isShown) {
    this.include('hide', name, !isShown);
    this.include('show', name, isShown);
  }

  /** @param {string} heading */
  filter(heading) {
    return this.get(FILTER + heading) ?? '';
  }

  /** @param {string} heading @param {string} text */
  setFilter(heading, text) {
    this.set(FILTER + heading, ...(text ? [text] : []));
  }

  clearFilters() {
    [...this.#query.keys()].filter((key) => key.startsWith(FILTER)).forEach((key) => this.set(key));
  }
}
