// Draws one arena on a canvas: its buffers above, its live bytes below, and steps along both.
// Tens of thousands of elements would make SVG slow.

const MARGIN = {left: 84, right: 4, top: 24, bottom: 26};
const CURVE_HEIGHT = 72;
const CURVE_GAP = 22;

/** Where things lie, in CSS pixels, when steps `from` to `to` fill a plot of this size. */
class Layout {
  constructor(arena, {from, to}, width, height) {
    Object.assign(this, {from, to, width, height});
    this.buffers = arena.buffers.filter((buffer) => isAlive(buffer, from, to));
    // Addresses follow the zoom, or the small tensors late in a network would stay slivers.
    const highest = largest(this.buffers, (buffer) => buffer.offset + buffer.size);
    const zoomed = to - from + 1 < arena.live.length;
    this.bytes = zoomed && highest > 0 ? highest : arena.size;
    this.left = MARGIN.left;
    this.right = Math.max(width - MARGIN.right, this.left + 1);
    this.stepWidth = (this.right - this.left) / (to - from + 1);
    const bottom = height - MARGIN.bottom;
    this.curve = {top: bottom - CURVE_HEIGHT, bottom};
    this.addresses = {top: MARGIN.top, bottom: this.curve.top - CURVE_GAP};
  }

  /** The left edge of a step, within the plot. */
  x(step) {
    return clamp(this.left + (step - this.from) * this.stepWidth, this.left, this.right);
  }

  y(bytes, band = this.addresses) {
    return band.bottom - bytes / this.bytes * (band.bottom - band.top);
  }

  stepAt(x) {
    return clamp(this.from + Math.floor((x - this.left) / this.stepWidth), this.from, this.to);
  }

  /** On whole pixels, and at least one each way, so that no buffer vanishes. */
  boxOf(buffer) {
    const x = Math.floor(this.x(buffer.first));
    const bottom = Math.round(this.y(buffer.offset));
    const width = Math.max(1, Math.floor(this.x(buffer.last + 1)) - x);
    const height = Math.max(1, bottom - Math.round(this.y(buffer.offset + buffer.size)));
    return {x, y: bottom - height, width, height};
  }

  /** The full height of steps `from` to `to`. */
  boxOfSteps(from, to) {
    const [x, y] = [this.x(from), this.addresses.top];
    return {x, y, width: Math.max(1, this.x(to + 1) - x), height: this.curve.bottom - y};
  }

  /** The topmost buffer at a point, or else one that it just misses. `matches` lie on top. */
  bufferAt(x, y, matches) {
    const within = (slack, among) => this.buffers.findLast((buffer) => {
      if (among && !among.has(buffer)) return false;
      const box = this.boxOf(buffer);
      return x >= box.x - slack && x < box.x + box.width + slack &&
          y >= box.y - slack && y < box.y + box.height + slack;
    });
    return (matches && within(0, matches)) ?? within(0) ?? within(3);
  }
}

/** The smallest of 1, 2, 5, 10, 20... that is at least `least`. */
function roundInterval(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return [1, 2, 5, 10].map((factor) => factor * power).find((interval) => interval >= least);
}

class Painter {
  /** Clears `canvas`, and sizes it for `layout` on this screen. */
  constructor(canvas, layout) {
    canvas.width = Math.round(layout.width * devicePixelRatio);
    canvas.height = Math.round(layout.height * devicePixelRatio);
    this.layout = layout;
    this.style = getComputedStyle(canvas);
    this.colours = new Map();
    this.context = canvas.getContext('2d');
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.font = `11px ${this.style.fontFamily}`;
    this.context.textBaseline = 'middle';
  }

  /** Fades the buffers that are not in `matches`, unless that is null. */
  paint(arena, steps, matches) {
    const {addresses, curve, buffers} = this.layout;
    this.#byteAxis(addresses, 'Address', 7);
    this.#byteAxis(curve, 'Live', 2);
    this.#stepAxis(steps);
    if (matches) {
      this.#buffers(buffers.filter((buffer) => !matches.has(buffer)));
      this.#veil();
    }
    this.#buffers(matches ? buffers.filter((buffer) => matches.has(buffer)) : buffers);
    this.#regions(arena.regions);
    this.#curve(arena.live);
    this.#peak(arena);
  }

  #colour(name) {
    if (!this.colours.has(name)) this.colours.set(name, this.style.getPropertyValue(`--${name}`));
    return this.colours.get(name);
  }

  #fill(colour, x, y, width, height) {
    this.context.fillStyle = this.#colour(colour);
    this.context.fillRect(x, y, width, height);
  }

  #text(colour, text, x, y, align) {
    this.context.fillStyle = this.#colour(colour);
    this.context.textAlign = align;
    this.context.fillText(text, x, y);
  }

  /** `text`, shortened to `width` pixels; empty if that would leave under `least` characters. */
  #fit(text, width, least) {
    const shortest = Math.min(least, text.length);
    for (let limit = Math.min(Math.floor(width / 4), 80); limit >= shortest; limit--) {
      const fitted = shorten(text, limit);
      if (this.context.measureText(fitted).width <= width) return fitted;
    }
    return '';
  }

  #byteAxis(band, title, mostTicks) {
    const {layout, context} = this;
    const width = layout.right - layout.left;
    this.#fill('plot', layout.left, band.top, width, band.bottom - band.top);
    const interval = 2 ** Math.max(0, Math.ceil(Math.log2(layout.bytes / (mostTicks + 1))));
    const unit = unitOf(Math.min(layout.bytes, interval * 4));
    for (let bytes = 0; bytes <= layout.bytes; bytes += interval) {
      const y = Math.round(layout.y(bytes, band));
      this.#fill('rule', layout.left - 4, y, width + 4, 1);
      this.#text('muted', bytes ? formatBytes(bytes, unit) : '0', layout.left - 9, y + 1, 'right');
    }
    context.save();
    context.translate(7, (band.top + band.bottom) / 2);
    context.rotate(-Math.PI / 2);
    this.#text('muted', title, 0, 0, 'center');
    context.restore();
  }

  /** Names each step's operator too, where there is room. */
  #stepAxis(steps) {
    const {layout} = this;
    const y = layout.curve.bottom;
    const interval = roundInterval(64 / layout.stepWidth);
    this.#text('muted', 'Step', layout.left - 24, y + 16, 'right');
    for (let step = Math.ceil(layout.from / interval) * interval; step <= layout.to;
         step += interval) {
      const x = layout.x(step + 0.5);
      if (x > layout.width - 16) break;
      const op = interval === 1 ? this.#fit(steps[step].op, layout.stepWidth - 28, 4) : '';
      this.#fill('rule', Math.floor(x), y, 1, 6);
      this.#text('muted', `${step} ${op}`.trim(), x, y + 16, 'center');
    }
  }

  #buffers(buffers) {
    for (const buffer of buffers) {
      const {x, y, width, height} = this.layout.boxOf(buffer);
      // A seam parts neighbours of one colour, where the box can spare a pixel.
      const [seamX, seamY] = [width > 3 ? 1 : 0, height > 3 ? 1 : 0];
      if (seamX || seamY) this.#fill('plot', x, y, width, height);
      this.#fill(`series-${buffer.series}`, x + seamX, y + seamY, width - seamX, height - seamY);
      // A buffer that overwrites this one hides its last step, so the name stops before that.
      const room = buffer.last > buffer.first ? this.layout.x(buffer.last) - x : width;
      if (height < 16 || room < 48) continue;
      const name = this.#fit(buffer.name, room - 12, 20);
      this.#text('label', name, x + 7, y + height / 2 + 1, 'left');
    }
  }

  /** Fades what is drawn so far. Translucent buffers would add up where they share pixels. */
  #veil() {
    const {left, right, addresses: {top, bottom}} = this.layout;
    this.context.globalAlpha = 0.82;
    this.#fill('plot', left, top - 1, right - left, bottom - top + 1);
    this.context.globalAlpha = 1;
  }

  /** Brackets the steps that run once for each slice. */
  #regions(regions) {
    const {layout} = this;
    const y = layout.addresses.top - 6;
    for (const region of regions.filter((each) => isAlive(each, layout.from, layout.to))) {
      const [left, right] = [layout.x(region.first) + 1, layout.x(region.last + 1) - 1];
      this.#fill('muted', left, y, Math.max(1, right - left), 1);
      for (const x of [left, right - 1]) this.#fill('muted', x, y, 1, 5);
      const together = region.atOnce > 1 ? `, ${region.atOnce} at once` : '';
      const label = this.#fit(`${region.slices} slices${together}`, right - left, 9);
      this.#text('muted', label, left, y - 8, 'left');
    }
  }

  #curve(live) {
    const {layout, context} = this;
    // Where steps are narrower than a pixel, each column shows the most of its steps.
    const stride = Math.ceil(1 / layout.stepWidth);
    context.beginPath();
    for (let step = layout.from; step <= layout.to; step += stride) {
      const column = live.slice(step, Math.min(step + stride, layout.to + 1));
      const y = layout.y(largest(column, (bytes) => bytes), layout.curve);
      context.lineTo(layout.x(step), y);
      context.lineTo(layout.x(step + stride), y);
    }
    context.strokeStyle = context.fillStyle = this.#colour('curve');
    context.lineJoin = 'round';
    context.lineWidth = 1.25;
    context.stroke();
    context.lineTo(layout.right, layout.curve.bottom);
    context.lineTo(layout.left, layout.curve.bottom);
    context.globalAlpha = 0.16;
    context.fill();
    context.globalAlpha = 1;
  }

  /** Marks the step of the peak, and its height among the addresses. */
  #peak({peakStep, peakBytes}) {
    const {layout, context} = this;
    context.strokeStyle = context.fillStyle = this.#colour('accent');
    context.lineWidth = 1;
    context.setLineDash([4, 3]);
    if (peakBytes <= layout.bytes) {
      const y = Math.round(layout.y(peakBytes)) - 0.5;
      context.beginPath();
      context.moveTo(layout.left, y);
      context.lineTo(layout.right, y);
      context.stroke();
      // Just above the map lie the brackets of sliced regions.
      const {top} = layout.addresses;
      this.#text('accent', 'lower bound', layout.right - 4, y - 7 < top ? top - 14 : y - 7, 'right');
    }
    if (peakStep < layout.from || peakStep > layout.to) return;
    const x = Math.floor(layout.x(peakStep + 0.5)) + 0.5;
    context.beginPath();
    context.moveTo(x, layout.addresses.top);
    context.lineTo(x, layout.curve.bottom);
    context.stroke();
    context.beginPath();
    context.arc(x, layout.y(peakBytes, layout.curve), 3.5, 0, 2 * Math.PI);
    context.fill();
    this.#text('accent', 'peak', x - 7, layout.curve.top - 9, 'right');
  }
}
