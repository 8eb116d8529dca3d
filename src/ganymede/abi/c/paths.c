#define _GNU_SOURCE
#include "paths.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int path_format(char *path, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX;
}

void path_cut(char *path) {
    char *slash = strrchr(path, '/');
    if (slash) *slash = '\0';
}

int path_glob(const char *folder, const char *pattern, glob_t *matches) {
    char literal[2 * PATH_MAX], full[PATH_MAX], *end = literal;
    for (; *folder; folder++) {
        if (strchr("*?[\\", *folder)) *end++ = '\\';
        *end++ = *folder;
    }
    *end = '\0';
    return path_format(full, "%s/%s", literal, pattern) && glob(full, 0, NULL, matches) == 0;
}

int path_find(const char *folder, const char *pattern, char *match) {
    glob_t matches;
    if (!path_glob(folder, pattern, &matches)) return 0;
    int found = path_format(match, "%s", matches.gl_pathv[0]);
    globfree(&matches);
    return found;
}
