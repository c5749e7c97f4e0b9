// The data that memory_page.cc writes, and what follows from it.

/** The number of --series-N colours in page.css. */
const SERIES_COUNT = 9;

function sum(items, valueOf) {
  return items.reduce((total, item) => total + valueOf(item), 0);
}

function largest(items, valueOf) {
  return items.reduce((most, item) => Math.max(most, valueOf(item)), 0);
}

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

/** Gives a colour of their own to the operators whose buffers cover the most area. */
function chooseSeries(buffers) {
  const areas = new Map();
  for (const {kind, producer, size, first, last} of buffers) {
    if (kind !== 'arena') continue;
    areas.set(producer.op, (areas.get(producer.op) ?? 0) + size * (last - first + 1));
  }
  const ops = [...areas.keys()].sort((a, b) => areas.get(b) - areas.get(a));
  return new Map(ops.slice(0, SERIES_COUNT).map((op, index) => [op, index]));
}

function readArena({location, size, live}, buffers, regions) {
  const peakBytes = largest(live, (bytes) => bytes);
  return {
    location,
    size,
    live,
    regions,
    peakBytes,
    peakStep: live.indexOf(peakBytes),
    // In drawing order: a buffer covers the one that it overwrites.
    buffers: buffers.filter((buffer) => buffer.kind === 'arena' && buffer.location === location)
                 .sort((a, b) => a.first - b.first),
  };
}

/** The page's model. `buffers` come largest first, and every one of `arenas` holds something. */
function readMap(data) {
  const steps = data.steps.map(([name, op]) => ({name, op}));
  const buffers = data.buffers.map(([name, type, kind, location, offset, size, first, last]) => {
    const producer = kind === 'weight' ? undefined : steps[first];
    const searchText = [name, producer?.name, producer?.op].join('\n').toLowerCase();
    return {name, type, kind, location, offset, size, first, last, producer, searchText};
  });
  buffers.sort((a, b) => b.size - a.size);
  const series = chooseSeries(buffers);
  for (const buffer of buffers) buffer.series = series.get(buffer.producer?.op) ?? 'other';
  return {
    title: data.title,
    notes: data.notes,
    steps,
    buffers,
    series,
    arenaBytes: sum(data.arenas, (arena) => arena.size),
    arenas: data.arenas.map((arena) => readArena(arena, buffers, data.regions))
                .filter((arena) => arena.buffers.length > 0),
  };
}

function isAlive(buffer, from, to = from) {
  return buffer.first <= to && buffer.last >= from;
}

/** The most bytes that `buffers`, which do not overlap, hold at one step. */
function peakOf(buffers) {
  const changes = buffers.flatMap(({first, last, size}) => [[first, size], [last + 1, -size]]);
  changes.sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  let live = 0;
  return largest(changes, ([, change]) => live += change);
}

/**
 * The buffers whose name, or whose producer's name or operator, holds `query`, or null if that is
 * empty. "op:Mul" finds the buffers of that operator alone, and not those of MatMul.
 */
function search(buffers, query) {
  const wanted = query.trim().toLowerCase();
  if (!wanted) return null;
  const op = wanted.startsWith('op:') ? wanted.slice('op:'.length) : null;
  return new Set(buffers.filter(({producer, searchText}) =>
      op === null ? searchText.includes(wanted) : producer?.op.toLowerCase() === op));
}
