/* Each path here is a buffer of PATH_MAX bytes, and each int says whether it worked. */
#ifndef GANYMEDE_PATHS_H
#define GANYMEDE_PATHS_H

#include <glob.h>

__attribute__((format(printf, 2, 3))) int path_format(char *path, const char *format, ...);

/* Takes off its last part. */
void path_cut(char *path);

/* The sorted matches of a pattern under a folder, whose own name is taken literally. Free them with
 * globfree if there are any. */
int path_glob(const char *folder, const char *pattern, glob_t *matches);

/* The first of those. */
int path_find(const char *folder, const char *pattern, char *match);

#endif
