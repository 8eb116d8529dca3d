// Any value as one line of text.
(globalThis.kernelParts ??= {}).inspect = function inspect(value, ancestors = []) {
  const MAX_DEPTH = 4;
  const MAX_ITEMS = 100;

  if (typeof value === 'string') return JSON.stringify(value);
  if (typeof value === 'bigint') return `${value}n`;
  if (typeof value === 'function') return `[Function ${value.name || '(anonymous)'}]`;
  if (value === null || typeof value !== 'object') return Object.is(value, -0) ? '-0' : String(value);
  if (value instanceof Error || value instanceof RegExp) return String(value);
  if (value instanceof Date) return value.toJSON() ?? 'Invalid Date';
  if (ancestors.includes(value)) return '[Circular]';

  const kind = Object.getPrototypeOf(value)?.constructor?.name ?? 'Object';
  if (ancestors.length >= MAX_DEPTH) return `[${kind}]`;

  const inner = item => inspect(item, [...ancestors, value]);
  const label = key => (/^[\w$]+$/.test(key) ? key : JSON.stringify(key));
  const list = (open, items, show, close) => {
    const shown = Array.from(items.slice(0, MAX_ITEMS), item => show(item));
    if (items.length > MAX_ITEMS) shown.push(`... ${items.length - MAX_ITEMS} more`);
    return `${kind === 'Object' || kind === 'Array' ? '' : `${kind} `}${open}${shown.join(', ')}${close}`;
  };

  if (Array.isArray(value) || (ArrayBuffer.isView(value) && value.slice)) return list('[', value, inner, ']');
  if (value instanceof Set) return list('{', [...value], inner, '}');
  if (value instanceof Map) return list('{', [...value], pair => pair.map(inner).join(' => '), '}');
  return list('{', Object.keys(value), key => `${label(key)}: ${inner(value[key])}`, '}');
};
