/* Finds, loads and starts the Python that this library was installed beside. */
#ifndef GANYMEDE_INTERPRETER_H
#define GANYMEDE_INTERPRETER_H

/* Runs Python source, starting an interpreter first unless the process has one. Call it once.
 * Returns NULL, or a message that lasts for good. */
const char *interpreter_run(const char *source);

#endif
