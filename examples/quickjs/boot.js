// Joins the kernel core to engine.c, which calls this function and hands each message to its result.
(spec, launch, deliver, echo, interruptibly) => {
  // By ticket and not in a queue, because an interrupt can fall between a callback and its echo.
  const deferred = new Map();
  let tickets = 0;
  const defer = callback => {
    const ticket = String(++tickets);
    deferred.set(ticket, callback);
    echo(ticket);
  };
  const redeem = ticket => {
    deferred.get(ticket)();
    deferred.delete(ticket);
  };
  const kernel = createKernel({ spec, launch, deliver, defer, interruptibly });
  return (channel, text) => (channel === 'echo' ? redeem(text) : kernel.accept(channel, text));
};
