/* Where Python and the packages are. */
#ifndef GANYMEDE_ENVIRONMENT_H
#define GANYMEDE_ENVIRONMENT_H

#include <limits.h>

typedef struct Environment {
    char name[PATH_MAX]; /* As in "python3.13". */
    char packages[PATH_MAX];
    char executable[PATH_MAX];
    char home[PATH_MAX];      /* A bundle's folder, or empty if Python finds its own. */
    char libpython[PATH_MAX]; /* Empty if it is linked in. */
} Environment;

/* Both return NULL, or a message that lasts until the next call. Neither loads anything. */

/* The environment or bundle whose lib folder this library is in. */
const char *environment_find(Environment *found);

const char *environment_locate(Environment *found, const char *home, const char *libpython);

#endif
