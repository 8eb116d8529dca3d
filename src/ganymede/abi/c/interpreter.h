/* Loads and starts Python, or joins the one that the process has. */
#ifndef GANYMEDE_INTERPRETER_H
#define GANYMEDE_INTERPRETER_H

#include "environment.h"

int interpreter_is_running(void);

/* Runs Python source. Call it once, with an environment that lasts. Returns NULL, or a message that
 * lasts for good. */
const char *interpreter_run(const Environment *environment, const char *source);

#endif
