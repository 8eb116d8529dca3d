// Joins the kernel core to engine.c, which calls this function and hands each message to its result.
(spec, launch, deliver, echo, interruptibly) => {
  const deferred = [];
  const defer = callback => {
    deferred.push(callback);
    echo();
  };
  const kernel = createKernel({ spec, launch, deliver, defer, interruptibly });
  // An interrupt can fall between the push and its echo, so one echo may serve several callbacks.
  const runDeferred = () => deferred.splice(0).forEach(callback => callback());
  return (channel, json) => (channel === 'echo' ? runDeferred() : kernel.accept(channel, json));
};
