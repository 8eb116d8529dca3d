/* Where the Python of this library's environment is. */
#ifndef GANYMEDE_ENVIRONMENT_H
#define GANYMEDE_ENVIRONMENT_H

#include <limits.h>

typedef struct Environment {
    char executable[PATH_MAX];
    char libpython[PATH_MAX];
} Environment;

/* Returns NULL, or a message that lasts for good. */
const char *environment_find(Environment *found);

#endif
