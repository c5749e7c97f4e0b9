// Numbers and names as they are shown. Names are untrusted, so nothing here or elsewhere parses
// HTML: strings enter the document only as text nodes.

const UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

/** The power of 1024 in which to state `bytes`. */
function unitOf(bytes) {
  let unit = 0;
  while (unit + 1 < UNITS.length && bytes >= 1024 ** (unit + 1)) unit++;
  return unit;
}

/** "1.5 MiB" */
function formatBytes(bytes, unit = unitOf(bytes)) {
  const value = bytes / 1024 ** unit;
  return `${Number(value.toFixed(value < 100 ? 2 : 1))} ${UNITS[unit]}`;
}

/** "1 step", "1,024 steps" */
function formatCount(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString('en-US')} ${count === 1 ? noun : plural}`;
}

/** "1.5 KiB (1,536 bytes)" */
function formatExactBytes(bytes) {
  const exact = formatCount(bytes, 'byte');
  return bytes < 1024 ? exact : `${formatBytes(bytes)} (${exact})`;
}

/**
 * `text` on one line of at most `limit` characters. The middle goes, because names tend to differ
 * at their ends. So do control characters, which could reorder the text around them.
 */
function shorten(text, limit = 160) {
  const head = Math.floor((limit - 1) / 2);
  const kept = text.length <= limit ?
      text : `${text.slice(0, head)}\u2026${text.slice(head + 1 - limit)}`;
  return kept.replace(/[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, '\ufffd');
}

/** "Conv stem/conv1" */
function formatStep(step) {
  return `${shorten(step.op, 40)} ${shorten(step.name, 80)}`.trim();
}

/** A new element. Children are elements or strings. */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
