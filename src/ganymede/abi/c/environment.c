#define _GNU_SOURCE
#include "environment.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char problem[2 * PATH_MAX];

__attribute__((format(printf, 2, 3))) static int format_path(char *path, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX;
}

static void cut_last_part(char *path) {
    char *slash = strrchr(path, '/');
    if (slash) *slash = '\0';
}

/* The first match of a pattern under a folder, whose own name is taken literally. */
static int find_under(const char *folder, const char *pattern, char *match) {
    char literal[2 * PATH_MAX], full[PATH_MAX], *end = literal;
    for (; *folder; folder++) {
        if (strchr("*?[\\", *folder)) *end++ = '\\';
        *end++ = *folder;
    }
    *end = '\0';
    glob_t matches;
    if (!format_path(full, "%s/%s", literal, pattern) || glob(full, 0, NULL, &matches) != 0) return 0;
    int found = format_path(match, "%s", matches.gl_pathv[0]);
    globfree(&matches);
    return found;
}

/* The folder is resolved, not the file, which may be a link into an installer's cache. */
static int find_prefix(char *prefix) {
    Dl_info self;
    char folder[PATH_MAX];
    if (!dladdr(problem, &self) || !format_path(folder, "%s", self.dli_fname)) return 0;
    cut_last_part(folder);
    if (!realpath(folder, prefix)) return 0;
    cut_last_part(prefix);
    return 1;
}

/* "python3.11", from the folder that the package is installed in. */
static int find_python_name(const char *prefix, char *name) {
    char installed[PATH_MAX];
    if (!find_under(prefix, "lib/python3.*/*-packages/ganymede-*.dist-info", installed)) return 0;
    cut_last_part(installed);
    cut_last_part(installed);
    return format_path(name, "%s", strrchr(installed, '/') + 1);
}

static int find_venv_home(const char *prefix, char *home) {
    char line[PATH_MAX];
    FILE *config = format_path(line, "%s/pyvenv.cfg", prefix) ? fopen(line, "r") : NULL;
    if (!config) return 0;
    int found = 0;
    while (!found && fgets(line, sizeof line, config)) {
        line[strcspn(line, "\r\n")] = '\0';
        found = strncmp(line, "home = ", 7) == 0 && format_path(home, "%s", line + 7);
    }
    fclose(config);
    return found;
}

/* By full path: a bare name could load another installation's library. */
static int find_libpython_beside(const char *bin, const char *name, char *libpython) {
    static const char *const patterns[] = {
        "../lib/lib%s.so.1.0",
        "../lib64/lib%s.so.1.0",
        "../lib/*-linux-*/lib%s.so.1.0",
        "../lib/lib%s.dylib",
    };
    char pattern[PATH_MAX];
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
        if (format_path(pattern, patterns[i], name) && find_under(bin, pattern, libpython)) return 1;
    return 0;
}

const char *environment_find(Environment *found) {
    char prefix[PATH_MAX] = "?", name[PATH_MAX], bin[PATH_MAX];
    if (!find_prefix(prefix) || !find_python_name(prefix, name) ||
        !format_path(found->executable, "%s/bin/%s", prefix, name) || !realpath(found->executable, bin)) {
        snprintf(problem, sizeof problem,
                 "%s is not a Python environment with ganymede installed. "
                 "libganymede must stay in the lib folder that it was installed into.",
                 prefix);
        return problem;
    }
    cut_last_part(bin);
    if (find_libpython_beside(bin, name, found->libpython)) return NULL;
    if (find_venv_home(prefix, bin) && find_libpython_beside(bin, name, found->libpython)) return NULL;
    snprintf(problem, sizeof problem,
             "The Python in %s has no shared library. On Debian and Ubuntu, install lib%.32s; "
             "elsewhere use a Python built with --enable-shared.",
             bin, name);
    return problem;
}
