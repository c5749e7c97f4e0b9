// Fills in the page, and keeps the zoom and the search that its parts share.

/** More rows would slow each keystroke, and a search reaches the rest. */
const MOST_ROWS = 100;

const byId = (id) => document.getElementById(id);

function swatch(series) {
  return element('span', {className: 'swatch', style: `background: var(--series-${series})`});
}

function formatLifetime({kind, first, last}) {
  if (kind === 'weight') return 'all';
  return first === last ? `${first}` : `${first}\u2013${last}`;
}

function showFigures(map) {
  const [weights, outputs, dynamic, placed] = ['weight', 'output', 'dynamic', 'arena'].map(
      (kind) => map.buffers.filter((buffer) => buffer.kind === kind));
  const total = (buffers) => sum(buffers, (buffer) => buffer.size);
  const lowerBound = sum(map.arenas, (arena) => arena.peakBytes);

  const figure = (id, label, value, detail) => element(
      'div', {id}, element('dt', {}, label), element('dd', {className: 'value'}, value),
      element('dd', {className: 'detail'}, detail));
  const size = (bytes) =>
      element('data', {value: bytes, title: formatCount(bytes, 'byte')}, formatBytes(bytes));
  byId('figures').append(
      figure('weights', 'Weights', size(total(weights)), formatCount(weights.length, 'tensor')),
      figure('arena', 'Arena', size(map.arenaBytes),
             `${formatBytes(total(placed))} without reuse`),
      figure('lower-bound', 'Lower bound', size(lowerBound), 'the most alive at one step'),
      figure('ratio', 'Arena / lower bound',
             lowerBound ? (map.arenaBytes / lowerBound).toFixed(3) : '\u2013',
             `${formatCount(placed.length, 'buffer')}, ${formatCount(map.steps.length, 'step')}`),
      figure('outputs', 'Outputs', size(total(outputs)), formatCount(outputs.length, 'tensor')),
      figure('dynamic', 'Dynamic, at its peak', size(peakOf(dynamic)),
             formatCount(dynamic.length, 'allocation')));
}

class Page {
  /** The steps in view, both included, and the buffers that match the search, if there is one. */
  view = {from: 0, to: 0, matches: null};

  constructor(map) {
    this.map = map;
    document.title = `${shorten(map.title)} \u2013 ${document.title}`;
    byId('title').textContent = shorten(map.title);
    for (const note of map.notes) byId('notes').append(element('li', {}, shorten(note, 1000)));
    showFigures(map);
    this.#showLegend();
    byId('arenas').hidden = map.arenas.length === 0;
    byId('no-arena').hidden = map.arenas.length > 0;
    this.charts = map.arenas.map((arena) => new Chart(byId('arenas'), arena, map.steps, this));
    for (const arena of map.arenas) this.#showPeak(arena);
    this.#showLargest();
    this.zoom(0, Infinity);

    byId('search').addEventListener('input', () => this.#search());
    byId('largest-kind').addEventListener('change', () => this.#showLargest());
    byId('reset').addEventListener('click', () => this.zoom(0, Infinity));
    byId('zoom').addEventListener('change', () => {
      this.zoom(Number(byId('from').value), Number(byId('to').value || Infinity));
    });
    matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => this.#draw());
  }

  /** Shows steps `from` to `to`, or the nearest that exist. */
  zoom(from, to) {
    const {view} = this;
    const last = Math.max(this.map.steps.length - 1, 0);
    view.from = clamp(Math.round(from), 0, last);
    view.to = clamp(Math.round(to), view.from, last);
    byId('from').value = view.from;
    byId('to').value = view.to;
    byId('reset').disabled = view.from === 0 && view.to === last;
    this.#draw();
  }

  describeBuffer(buffer, event) {
    const {kind, location, producer} = buffer;
    this.#showTooltip(event, [swatch(buffer.series), shorten(buffer.name, 300)], {
      'Type': shorten(buffer.type),
      'Size': formatExactBytes(buffer.size),
      'Memory': `${location}, ${kind}`,
      'Offset': (kind === 'arena' || kind === 'weight') && formatExactBytes(buffer.offset),
      'Steps': formatLifetime(buffer),
      'Made by': producer && formatStep(producer),
    });
  }

  describeStep(arena, step, event) {
    this.#showTooltip(event, [`Step ${step}`], {
      'Runs': formatStep(this.map.steps[step]),
      'Live': formatExactBytes(arena.live[step]),
    });
  }

  hideTooltip() {
    byId('tooltip').hidden = true;
  }

  /** Leaves out the facts that have no value. */
  #showTooltip({clientX, clientY}, heading, facts) {
    const tooltip = byId('tooltip');
    const rows = Object.entries(facts).filter(([, value]) => value).flatMap(
        ([label, value]) => [element('dt', {}, label), element('dd', {}, value)]);
    tooltip.replaceChildren(element('strong', {}, ...heading), element('dl', {}, ...rows));
    tooltip.hidden = false;
    // Near the window's edge it would wrap, so it is measured in the corner.
    tooltip.style.left = '0';
    const beside = (pointer, size, room) =>
        `${pointer + 16 + size <= room ? pointer + 16 : Math.max(pointer - 16 - size, 0)}px`;
    const {clientWidth, clientHeight} = document.documentElement;
    tooltip.style.top = beside(clientY, tooltip.offsetHeight, clientHeight);
    tooltip.style.left = beside(clientX, tooltip.offsetWidth, clientWidth);
  }

  #draw() {
    for (const chart of this.charts) chart.draw();
  }

  #point(buffer) {
    for (const chart of this.charts) chart.point(buffer);
  }

  #search() {
    const matches = this.view.matches = search(this.map.buffers, byId('search').value);
    byId('matches').value = matches ? formatCount(matches.size, 'match', 'matches') : '';
    this.#showLargest();
    this.#draw();
  }

  #showLegend() {
    for (const [op, series] of this.map.series) {
      const onclick = () => {
        byId('search').value = byId('search').value === `op:${op}` ? '' : `op:${op}`;
        this.#search();
      };
      byId('legend').append(element('button', {onclick}, swatch(series), shorten(op, 32)));
    }
    if (this.map.buffers.some(({kind, series}) => kind === 'arena' && series === 'other')) {
      byId('legend').append(element('button', {disabled: true}, swatch('other'), 'Others'));
    }
  }

  #showPeak({location, buffers, peakStep}) {
    const alive = buffers.filter((buffer) => isAlive(buffer, peakStep));
    const heading = element(
        'div', {className: 'toolbar'}, element('h2', {}, 'Alive at the peak'),
        element('span', {className: 'aside'}, `${location} arena, step ${peakStep}`));
    const list = element('div', {className: 'list'});
    this.#fillList(list, alive.sort((a, b) => b.size - a.size));
    byId('largest').before(element('section', {className: 'card alive'}, heading, list));
  }

  #showLargest() {
    const {matches} = this.view;
    const found = matches ? [...matches] : this.map.buffers;
    for (const option of byId('largest-kind').options) {
      const weights = option.value === 'Weights';
      const buffers = found.filter((buffer) => (buffer.kind === 'weight') === weights);
      option.text = `${option.value} (${buffers.length.toLocaleString('en-US')})`;
      if (option.selected) this.#fillList(byId('largest').querySelector('.list'), buffers);
    }
  }

  #fillList(list, buffers) {
    if (buffers.length === 0) {
      list.replaceChildren(element('p', {}, 'None.'));
      return;
    }
    const headings = ['Tensor', 'Type', 'Steps', 'Size'].map((text) => element('th', {}, text));
    const rows = buffers.slice(0, MOST_ROWS).map((buffer) => this.#row(buffer));
    list.replaceChildren(element(
        'table', {}, element('thead', {}, element('tr', {}, ...headings)),
        element('tbody', {}, ...rows)));
    if (buffers.length > rows.length) {
      list.append(element('p', {}, `and ${formatCount(buffers.length - rows.length, 'other')}`));
    }
  }

  #row(buffer) {
    const cells = [shorten(buffer.type), formatLifetime(buffer), formatBytes(buffer.size)];
    const row = element(
        'tr', {}, element('td', {}, swatch(buffer.series), shorten(buffer.name, 100)),
        ...cells.map((text) => element('td', {}, text)));
    row.onpointermove = (event) => {
      this.#point(buffer);
      this.describeBuffer(buffer, event);
    };
    row.onpointerleave = () => {
      this.#point(null);
      this.hideTooltip();
    };
    if (buffer.kind === 'arena') {
      row.tabIndex = 0;
      row.onclick = () => this.#reveal(buffer);
      row.onkeydown = (event) => event.key === 'Enter' && this.#reveal(buffer);
    }
    return row;
  }

  /** Zooms in on a buffer, with a few steps to either side. */
  #reveal(buffer) {
    this.zoom(buffer.first - 6, buffer.last + 6);
    this.#point(buffer);
    const {plot} = this.charts.find(({arena}) => arena.location === buffer.location);
    plot.scrollIntoView({block: 'nearest'});
  }
}

new Page(readMap(JSON.parse(byId('data').textContent)));
