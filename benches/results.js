// Runs in the dashboard's page, on the Results tab. Times are in milliseconds.

{
  const nextFrame = () => new Promise(requestAnimationFrame);

  /** @param {string} selector @param {string} text @returns {HTMLElement | undefined} */
  const find = (selector, text = '') =>
    [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(selector))].find((node) =>
      `${node.textContent}${node.ariaLabel}`.includes(text),
    );

  /** The time of the frame after the one that drew it. @param {() => unknown} holds */
  const when = async (holds) => {
    while (!holds()) await nextFrame();
    await nextFrame();
    await nextFrame();
    return performance.now();
  };

  const whenDrawn = () => when(() => !find('.results [aria-busy]'));

  /** How long it takes until the table shows what `act` asks for. @param {() => unknown} act @param {() => unknown} holds */
  const timed = async (act, holds) => {
    await whenDrawn();
    const began = performance.now();
    act();
    return (await when(holds)) - began;
  };

  /** The 95th percentile of the frames' lengths, with one step in each. @param {(step: number) => unknown} act */
  const slowFrame = async (act) => {
    await whenDrawn();
    const lengths = [];
    for (let step = 0, last = await nextFrame(); step < 100; step++) {
      act(step);
      const now = await nextFrame();
      lengths.push(now - last);
      last = now;
    }
    return lengths.sort((one, other) => one - other)[94];
  };

  /** @param {string} text */
  const filterLoss = (text) => {
    const field = find('input', 'Filter loss');
    Object.assign(field ?? {}, { value: text });
    field?.dispatchEvent(new Event('input'));
  };

  /** @param {string} type @param {number} height Pixels from the top of the axis of accuracy. */
  const brush = (type, height) => {
    const axis = find('[data-axis=accuracy] .overlay');
    const { x = 0, y = 0 } = axis?.getBoundingClientRect() ?? {};
    axis?.dispatchEvent(new MouseEvent(type, { bubbles: true, view: window, clientX: x + 5, clientY: y + height }));
  };

  const measureResults = async () => {
    /** @type {Record<string, number>} */
    const took = {};
    took['first rows'] = await when(() => find('.results-table tbody tr'));
    await when(() => find('.results-plot', '100,000 rows'));
    took['all rows and charts'] = await whenDrawn();
    took.sort = await timed(
      () => find('.results-table th button', 'loss')?.click(),
      () => find('.results-table tbody tr:first-child[data-place="1"]'),
    );
    took['scrolling frame at p95'] = await slowFrame(() => find('.results-table')?.scrollBy(0, 30_000));
    took.filter = await timed(
      () => filterLoss('<0.8'),
      () => find('.results-count', ' of '),
    );
    filterLoss('');
    await when(() => !find('.results-count', ' of '));
    brush('mousedown', 20);
    took['brushing frame at p95'] = await slowFrame((step) => brush('mousemove', 30 + 2 * step));
    brush('mouseup', 230);
    await when(() => find('.results-count', ' of '));
    find('button', 'Clear filters')?.click();
    await when(() => !find('.results-count', ' of '));

    let saved = 0;
    URL.createObjectURL = (file) => `#${(saved = /** @type {Blob} */ (file).size)}`;
    HTMLAnchorElement.prototype.click = () => {};
    took.CSV = await timed(
      () => find('button', 'Download CSV')?.click(),
      () => saved > 5_000_000,
    );
    took.means = await timed(
      () => find('[aria-label="Average over"] button', 'seed')?.click(),
      () => find('.results-count', '20,000 rows'),
    );
    return took;
  };

  Object.assign(window, { measured: measureResults() });
}
