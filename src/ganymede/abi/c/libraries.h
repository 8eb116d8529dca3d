/* The shared libraries in a bundle. */
#ifndef GANYMEDE_LIBRARIES_H
#define GANYMEDE_LIBRARIES_H

#include "environment.h"

/* Gives the path of one that has been cut short, as by a copy that failed. Loading it would end the
 * host with SIGBUS. */
int libraries_find_damaged(const Environment *environment, char *path);

/* Loads what Python's own modules link, such as OpenSSL, so that the system need not have it. Returns
 * NULL, or dlerror's message. */
const char *libraries_load(const Environment *environment);

#endif
