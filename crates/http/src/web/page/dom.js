// Making and updating elements. A string is always text, never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Properties */

/** @param {(Child | Child[])[]} children */
const asNodes = (children) =>
  children
    .flat()
    .flatMap((child) => (child instanceof Node ? child : child || child === 0 ? new Text(`${child}`) : []));

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element @param {Properties} properties @param {(Child | Child[])[]} children
 */
function furnish(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === 'function') Object.assign(element, { [name]: value });
    // The page's policy refuses the attribute.
    else if (name === 'style') element.style.cssText = `${value}`;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? '' : `${value}`);
  }
  asNodes(children).forEach((child) => element.append(child));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Properties} properties @param {(Child | Child[])[]} children
 */
export const h = (tag, properties = {}, ...children) => furnish(document.createElement(tag), properties, children);

/** @param {keyof SVGElementTagNameMap} tag @param {Properties} properties @param {(Child | Child[])[]} children */
export const svg = (tag, properties, ...children) =>
  furnish(document.createElementNS('http://www.w3.org/2000/svg', tag), properties, children);

/**
 * Makes `parent` hold `children` by changing only what differs, so that focus, selection and scrolling survive.
 * @param {Element} parent @param {(Child | Child[])[]} children
 */
export function patch(parent, ...children) {
  const [olds, news] = [[...parent.childNodes], asNodes(children)];
  olds.slice(news.length).forEach((old) => old.remove());
  news.forEach((fresh, index) => {
    const old = olds[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Element && fresh instanceof Element) imitate(old, fresh);
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  });
}

/** @param {Element} old @param {Element} fresh */
function imitate(old, fresh) {
  const [target, model] = /** @type {HTMLElement[]} */ ([old, fresh]);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // These follow from what the user has done.
    if (['open', 'aria-busy', 'aria-disabled'].includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === 'style') target.style.cssText = value;
    else old.setAttribute(name, value);
  }
  target.onclick = model.onclick;
  patch(old, [...fresh.childNodes]);
}

let stay = new AbortController();

/** It is aborted when the user goes to another view. */
export const viewSignal = () => stay.signal;

export function leaveView() {
  stay.abort();
  stay = new AbortController();
}

/** @type {Map<string, string>} */
const colours = new Map();
const darkness = matchMedia('(prefers-color-scheme: dark)');
darkness.addEventListener('change', () => colours.clear());

/** A colour of the style sheet, as #rrggbb. @param {string} name */
export function colour(name) {
  const value = colours.get(name) ?? getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  colours.set(name, value);
  return value;
}

/** @param {HTMLElement} node @param {() => void} resized @param {() => void} recoloured */
export function keepDrawn(node, resized, recoloured = resized) {
  let width = 0;
  const observer = new ResizeObserver(() => {
    if (width !== node.clientWidth) requestAnimationFrame(resized);
    width = node.clientWidth;
  });
  observer.observe(node);
  darkness.addEventListener('change', recoloured, { signal: viewSignal() });
  viewSignal().addEventListener('abort', () => observer.disconnect());
}
