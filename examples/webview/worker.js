// One run of a kernel: joins the kernel core to the page.
importScripts('inspect.js', 'language.js', 'kernel.js');

// In a block, so that no name here collides with a cell's.
{
  const tellPage = postMessage.bind(self);
  const deferred = [];
  const host = {
    deliver: (channel, json) => tellPage({ channel, json }),
    defer(callback) {
      deferred.push(callback);
      tellPage({ channel: 'echo' });
    },
    interruptibly: action => action(),
  };
  let kernel;

  addEventListener('message', ({ data }) => {
    try {
      if (!kernel) kernel = createKernel({ ...data, ...host });
      else if (data.channel === 'echo') deferred.shift()();
      else kernel.accept(data.channel, data.json);
    } catch {
      tellPage({ channel: 'exit' });
    }
  });

  // What a cell's timer or promise throws is output, and no crash.
  for (const type of ['error', 'unhandledrejection']) {
    addEventListener(type, event => {
      event.preventDefault();
      kernel.warn('Uncaught', event.error ?? event.reason ?? event.message);
    });
  }

  // The page is not told when a Worker closes itself.
  self.close = () => tellPage({ channel: 'exit' });
}
