// One arena's figure, and what the pointer and the keyboard do to it.

/** A shorter drag is a click that slipped. */
const LEAST_DRAG = 5;

/** Puts an overlay on `box`, or hides it if there is none. */
function place(overlay, box) {
  overlay.hidden = !box;
  if (!box) return;
  overlay.style.cssText =
      `left: ${box.x}px; top: ${box.y}px; width: ${box.width}px; height: ${box.height}px`;
}

class Chart {
  #dragStart = null;

  /**
   * Appends the figure to `parent`. `page` has the `view` that all charts share, and takes their
   * requests: `zoom`, `describeBuffer`, `describeStep` and `hideTooltip`.
   */
  constructor(parent, arena, steps, page) {
    Object.assign(this, {arena, steps, page});
    const figure = document.getElementById('chart-template').content.cloneNode(true);
    this.plot = figure.querySelector('.plot');
    this.canvas = figure.querySelector('canvas');
    this.outline = figure.querySelector('.outline');
    this.selection = figure.querySelector('.selection');
    figure.querySelector('h2').textContent = `${arena.location} arena, ${formatBytes(arena.size)}`;
    figure.querySelector('.peak').textContent = `Peak of ${formatBytes(arena.peakBytes)} at step ` +
        `${arena.peakStep}: ${formatStep(steps[arena.peakStep])}`;
    this.plot.ariaLabel = `Buffers of the ${arena.location} arena, by step and address`;
    parent.append(figure);

    this.plot.addEventListener('pointerdown', (event) => this.#press(event));
    this.plot.addEventListener('pointermove', (event) => this.#move(event));
    this.plot.addEventListener('pointerup', (event) => this.#release(event));
    this.plot.addEventListener('pointercancel', () => this.#leave());
    this.plot.addEventListener('pointerleave', () => this.#leave());
    this.plot.addEventListener('dblclick', () => page.zoom(0, Infinity));
    this.plot.addEventListener('keydown', (event) => this.#pan(event));
    new ResizeObserver(() => this.draw()).observe(this.plot);
  }

  draw() {
    const {view} = this.page;
    this.layout = new Layout(this.arena, view, this.plot.clientWidth, this.plot.clientHeight);
    new Painter(this.canvas, this.layout).paint(this.arena, this.steps, view.matches);
    this.point(null);
  }

  /** Outlines `buffer` if it is in view. An overlay, so that hovering redraws nothing. */
  point(buffer) {
    place(this.outline, this.layout.buffers.includes(buffer) && this.layout.boxOf(buffer));
  }

  #position(event) {
    const {left, top} = this.plot.getBoundingClientRect();
    return {x: event.clientX - left, y: event.clientY - top};
  }

  /** The first and last step of the drag that has reached `x`, or null if there is no drag. */
  #dragged(x) {
    if (this.#dragStart === null || Math.abs(x - this.#dragStart) < LEAST_DRAG) return null;
    return [this.#dragStart, x].map((end) => this.layout.stepAt(end)).sort((a, b) => a - b);
  }

  #press(event) {
    if (event.button !== 0) return;
    this.#dragStart = this.#position(event).x;
    this.plot.setPointerCapture(event.pointerId);
  }

  #move(event) {
    const {layout} = this;
    const {x, y} = this.#position(event);
    const range = this.#dragged(x);
    const hovering = !range && x >= layout.left;
    const buffer = hovering ? layout.bufferAt(x, y, this.page.view.matches) : undefined;
    this.point(buffer);
    place(this.selection, range && layout.boxOfSteps(...range));
    if (buffer) {
      this.page.describeBuffer(buffer, event);
    } else if (hovering) {
      const step = layout.stepAt(x);
      place(this.selection, layout.boxOfSteps(step, step));
      this.page.describeStep(this.arena, step, event);
    } else {
      this.page.hideTooltip();
    }
  }

  #release(event) {
    const range = this.#dragged(this.#position(event).x);
    this.#dragStart = null;
    if (!range) return;
    this.#leave();
    this.page.zoom(...range);
  }

  #leave() {
    this.#dragStart = null;
    this.point(null);
    place(this.selection, null);
    this.page.hideTooltip();
  }

  #pan(event) {
    const {from, to} = this.page.view;
    const stride = Math.ceil((to - from + 1) / 4);
    const shift = {
      ArrowLeft: -Math.min(stride, from),
      ArrowRight: Math.min(stride, this.steps.length - 1 - to),
    }[event.key];
    if (!shift || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#leave();
    this.page.zoom(from + shift, to + shift);
  }
}
