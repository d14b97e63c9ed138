// Runs in the dashboard's page. Times are milliseconds since its address was opened.

const nextFrame = () => new Promise(requestAnimationFrame);

/** The frame after the one that drew it. @param {string[]} selectors */
async function whenShown(...selectors) {
  while (!selectors.every((selector) => document.querySelector(selector)?.checkVisibility())) await nextFrame();
  await nextFrame();
  await nextFrame();
  return performance.now();
}

/** In and out again, with one turn of the wheel in each frame. */
async function zoomFrames() {
  const canvas = document.querySelector('.scroller canvas');
  canvas?.scrollIntoView();
  const lengths = [];
  for (let frame = 0, last = await nextFrame(); frame < 120; frame++) {
    canvas?.dispatchEvent(
      new WheelEvent('wheel', { ctrlKey: true, deltaY: frame < 60 ? -6 : 6, clientX: 700, cancelable: true }),
    );
    const now = await nextFrame();
    lengths.push(now - last);
    last = now;
  }
  return lengths.sort((one, other) => one - other);
}

async function measure() {
  const gantt = await whenShown('.scroller[aria-label*="100,000 attempts"]');
  const whole = await whenShown('.scatters .chart[aria-label]', '.cause');
  const lengths = await zoomFrames();
  return { gantt, whole, frame: lengths[60], slowFrame: lengths[114] };
}

Object.assign(window, { measured: measure() });
