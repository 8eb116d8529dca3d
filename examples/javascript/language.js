// Evaluating and completing cells. The engine's own parser answers every question of syntax.
(globalThis.kernelParts ??= {}).language = (() => {
  const evaluateGlobally = eval;
  const NAME = String.raw`[\p{ID_Start}$_][\p{ID_Continue}$]*`;
  const DECLARATION = new RegExp(
    String.raw`(?<![\p{ID_Continue}$])(?:class\s+(?<className>${NAME})` +
      String.raw`|let\s+(?<unset>${NAME}(?:\s*,\s*${NAME})*)(?=\s*(?:;|$|\n\s*[\w$]))` +
      String.raw`|(?:let|const)(?=\s+${NAME}|\s*[[{]))`,
    'gu',
  );
  const NODE_IMPORT = /\bimport\b(?:\s*\(|[\w$\s{},*]*?)\s*['"`](node:[\w/]+|fs|fs\/promises)['"`]/g;
  const DOTTED_NAME = new RegExp(String.raw`((?:${NAME}\.)*)(${NAME})?$`, 'u');

  class MissingCapability extends Error {
    name = 'MissingCapability';

    constructor(capability, message) {
      super(message);
      this.capability = capability;
    }
  }

  function refuseModule(name) {
    throw /^(node:)?fs(\/|$)/.test(name)
      ? new MissingCapability('fs', `This kernel cannot reach files, so it has no ${name}.`)
      : new MissingCapability('node', `This kernel is not Node, so it has no ${name}.`);
  }

  function syntaxError(code) {
    try {
      new Function(code);
    } catch (error) {
      return error;
    }
  }

  const parses = code => !syntaxError(code);

  // A stray @ is a syntax error anywhere but in a string, a pattern or a comment.
  const isCodeAt = (code, index) => !parses(`${code.slice(0, index)}@${code.slice(index)}`);
  const beginsStatement = before => parses(before) && !parses(`${before}@`);

  function endOfClass(code, start) {
    let end = start;
    do end = code.indexOf('}', end) + 1;
    while (end && !parses(code.slice(start, end)));
    return end;
  }

  // Top-level let, const and class become var, which outlives the cell and may be declared again.
  function withLastingDeclarations(code) {
    let rewritten = '';
    let copied = 0;
    let lastDeclaration = 0;
    for (const { 0: text, index, groups } of code.matchAll(DECLARATION)) {
      if (index < copied || !beginsStatement(code.slice(lastDeclaration, index))) continue;
      lastDeclaration = index;
      rewritten += code.slice(copied, index);
      copied = groups.className ? endOfClass(code, index) : index + text.length;
      if (groups.className) rewritten += `var ${groups.className} = ${code.slice(index, copied)};`;
      else if (groups.unset) rewritten += `var ${groups.unset.replaceAll(',', ' = void 0,')} = void 0`;
      else rewritten += 'var';
    }
    return rewritten + code.slice(copied);
  }

  const asExpression = code => (/^\s*\{[^]*\}\s*$/.test(code) && parses(`(${code})`) ? `(${code})` : code);

  function evaluate(cell) {
    for (const { 1: name, index } of cell.matchAll(NODE_IMPORT)) {
      if (isCodeAt(cell, index)) refuseModule(name);
    }
    const code = asExpression(cell);
    // The first statement disarms "use strict", under which eval would keep the variables to itself.
    return evaluateGlobally(`void 0; ${parses(code) ? withLastingDeclarations(code) : code}`);
  }

  // Code is incomplete if it fails only at its end, where a stray @ then changes the complaint.
  function completeness(cell) {
    const code = asExpression(cell);
    const error = syntaxError(code);
    if (!error) return 'complete';
    const endsOpen = ['\n@', '`@', '*/@'].some(more => syntaxError(code + more)?.message !== error.message);
    return endsOpen ? 'incomplete' : 'invalid';
  }

  // Jupyter counts the cursor in code points.
  function complete(code, cursor = [...code].length) {
    const line = [...code].slice(0, cursor).slice(-200).join('');
    const { 1: path, 2: prefix = '', index } = DOTTED_NAME.exec(line);
    const followsExpression = /[^.]\.$/.test(line.slice(0, index));
    const names = new Set();
    let owner = followsExpression ? null : path.split('.').slice(0, -1).reduce((at, key) => at?.[key], globalThis);
    for (; owner != null; owner = Object.getPrototypeOf(owner)) {
      Object.getOwnPropertyNames(owner).forEach(name => names.add(name));
    }
    const matches = [...names].filter(name => name.startsWith(prefix) && !/^\d/.test(name)).sort();
    return { matches, cursor_start: cursor - [...prefix].length, cursor_end: cursor, metadata: {} };
  }

  return { MissingCapability, refuseModule, evaluate, completeness, complete };
})();
