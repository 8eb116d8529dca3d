// The Jupyter protocol for one run of a JavaScript kernel. It needs language.js and inspect.js, and a host:
//
//   spec, launch            as the app registered and was given them
//   deliver(channel, json)  sends a message to the server
//   defer(callback)         calls back, in order, after the messages that have reached the host so far
//   interruptibly(action)   runs a cell's code, which the host may cut short
globalThis.createKernel = ({ spec, launch, deliver, defer, interruptibly }) => {
  const { language, inspect } = globalThis.kernelParts;
  const WRITES_PER_BURST = 50;
  const BURST_MS = 100;

  const waiting = [];
  let running = null;
  let outputParent = { header: {}, content: {} };
  let executionCount = 0;
  let sent = 0;
  let burst = { began: 0, writes: 0 };
  let unsent = null;

  const session = launch.run_id;

  function say(request, channel, msg_type, content) {
    const header = { msg_id: `${session}-${++sent}`, msg_type, session, date: new Date().toISOString() };
    deliver(channel, JSON.stringify({ header, parent_header: request.header, content }));
  }

  function begin(request) {
    say(request, 'iopub', 'status', { execution_state: 'busy' });
  }

  function end(request, reply) {
    const type = request.header.msg_type;
    if (type.endsWith('_request')) {
      say(request, request.channel, type.replace(/request$/, 'reply'), { status: 'ok', ...reply });
    }
    say(request, 'iopub', 'status', { execution_state: 'idle' });
  }

  function publish(type, content) {
    flush();
    if (!outputParent.content.silent) say(outputParent, 'iopub', type, content);
  }

  function flush() {
    const stream = unsent;
    unsent = null;
    if (stream) publish('stream', stream);
  }

  // Text goes at once, but a flood is batched, or an interrupt would have to wait behind it.
  function write(name, text) {
    if (unsent?.name !== name) flush();
    if (Date.now() - burst.began > BURST_MS) burst = { began: Date.now(), writes: 0 };
    const isFlood = ++burst.writes > WRITES_PER_BURST;
    if (isFlood && !unsent) defer(flush);
    unsent = { name, text: (unsent?.text ?? '') + text };
    if (!isFlood) flush();
  }

  function failure(ename, evalue) {
    return { ename, evalue, traceback: [`${ename}: ${evalue}`] };
  }

  function describeThrown(thrown) {
    try {
      if (!(thrown instanceof Error)) return failure('Error', inspect(thrown));
      const capability = thrown instanceof language.MissingCapability ? thrown.capability : undefined;
      return { ...failure(String(thrown.name), String(thrown.message)), missing_capability: capability };
    } catch {
      return failure('Error', 'The cell threw a value that cannot be shown.');
    }
  }

  function execute(request) {
    if (request.isAborted) {
      begin(request);
      return end(request, { status: 'aborted' });
    }
    flush();
    running = outputParent = request;

    const { code = '', silent = false, store_history = true } = request.content;
    if (!silent && store_history) executionCount++;
    begin(request);
    publish('execute_input', { code, execution_count: executionCount });

    // Deferred past the cell's promise jobs, then past the interrupts and cells that were sent meanwhile.
    const settle = outcome => defer(() => defer(() => running === request && finish(outcome)));
    const fail = thrown => settle({ error: describeThrown(thrown) });
    const succeed = value => settle({ text: value === undefined ? undefined : inspect(value) });
    interruptibly(() => {
      try {
        const value = language.evaluate(String(code));
        if (value instanceof Promise) value.then(succeed).catch(fail);
        else succeed(value);
      } catch (thrown) {
        fail(thrown);
      }
    });
  }

  function finish({ text, error }) {
    const request = running;
    const count = { execution_count: executionCount };
    running = null;
    flush();
    if (error) {
      publish('error', error);
      if (request.content.stop_on_error ?? true) waiting.forEach(queued => (queued.isAborted = true));
    } else if (text !== undefined) {
      publish('execute_result', { data: { 'text/plain': text }, metadata: {}, ...count });
    }
    end(request, { ...count, ...(error ? { status: 'error', ...error } : { user_expressions: {}, payload: [] }) });
    defer(serveWaiting);
  }

  function interrupt() {
    if (!running) return;
    finish({ error: failure('KeyboardInterrupt', 'The cell was interrupted.') });
  }

  const answers = {
    kernel_info_request: () => ({
      protocol_version: '5.4',
      implementation: spec.name,
      implementation_version: '1',
      language_info: { name: 'javascript', version: 'ES2023', mimetype: 'text/javascript', file_extension: '.js' },
      banner: spec.display_name,
      help_links: [],
      capabilities: spec.metadata.capabilities,
    }),
    complete_request: ({ code = '', cursor_pos }) => language.complete(code, cursor_pos),
    is_complete_request: ({ code = '' }) => ({ status: language.completeness(code), indent: '' }),
    inspect_request: () => ({ found: false, data: {}, metadata: {} }),
    history_request: () => ({ history: [] }),
    comm_info_request: () => ({ comms: {} }),
    interrupt_request: interrupt,
    shutdown_request({ restart }) {
      waiting.forEach(queued => (queued.isAborted = true));
      interrupt();
      return { restart: Boolean(restart) };
    },
  };

  function answer(request) {
    const type = request.header.msg_type;
    let reply = { status: 'error', ...failure('NotSupported', type) };
    begin(request);
    try {
      if (Object.hasOwn(answers, type)) reply = answers[type](request.content);
    } catch (thrown) {
      reply = { status: 'error', ...describeThrown(thrown) };
    }
    end(request, reply);
  }

  function serveWaiting() {
    while (!running && waiting.length) {
      const request = waiting.shift();
      (request.header.msg_type === 'execute_request' ? execute : answer)(request);
    }
  }

  function accept(channel, json) {
    const { header, content } = JSON.parse(json);
    const request = { channel, header, content: content ?? {} };
    if (channel === 'control') answer(request);
    if (channel !== 'shell') return;
    waiting.push(request);
    serveWaiting();
  }

  const show = value => (typeof value === 'string' ? value : inspect(value));
  const printer = name => (...values) => write(name, `${values.map(show).join(' ')}\n`);
  const [log, warn] = [printer('stdout'), printer('stderr')];
  const env = launch.env ?? {};
  const offer = (name, value) => Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });

  offer('console', Object.assign(globalThis.console ?? {}, { log, info: log, debug: log, warn, error: warn }));
  offer('require', language.refuseModule);
  offer('env', env);
  offer('display', (data, metadata = {}) => {
    const isBundle = data?.constructor === Object && Object.keys(data).every(key => key.includes('/'));
    publish('display_data', { data: isBundle ? data : { 'text/plain': inspect(data) }, metadata });
  });
  // Parsed on first use, so that bad JSON fails the cell that reads it and not the launch.
  Object.defineProperty(globalThis, 'params', {
    configurable: true,
    get: () => offer('params', JSON.parse(env.GANYMEDE_PARAMS || '{}')).params,
    set: value => offer('params', value),
  });

  return { accept, warn };
};
