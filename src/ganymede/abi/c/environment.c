#define _GNU_SOURCE
#include "environment.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include "libraries.h"
#include "paths.h"

static char problem[3 * PATH_MAX];

#define FAIL(...) (snprintf(problem, sizeof problem, __VA_ARGS__), problem)

/* The folder is resolved, not the file, which may be a link into an installer's cache. */
static int find_prefix(char *prefix) {
    Dl_info self;
    char folder[PATH_MAX];
    if (!dladdr(problem, &self) || !path_format(folder, "%s", self.dli_fname)) return 0;
    path_cut(folder);
    if (!realpath(folder, prefix)) return 0;
    path_cut(prefix);
    return 1;
}

/* "python3.11", from the folder that the package is installed in. */
static int find_packages(const char *prefix, Environment *found) {
    char folder[PATH_MAX];
    if (!path_find(prefix, "lib/python3.*/*-packages/ganymede-*.dist-info", found->packages)) return 0;
    path_cut(found->packages);
    path_cut(strcpy(folder, found->packages));
    return path_format(found->name, "%s", strrchr(folder, '/') + 1);
}

static int find_venv_home(const char *prefix, char *home) {
    char line[PATH_MAX];
    FILE *config = path_format(line, "%s/pyvenv.cfg", prefix) ? fopen(line, "r") : NULL;
    if (!config) return 0;
    int found = 0;
    while (!found && fgets(line, sizeof line, config)) {
        line[strcspn(line, "\r\n")] = '\0';
        found = strncmp(line, "home = ", 7) == 0 && path_format(home, "%s", line + 7);
    }
    fclose(config);
    return found;
}

/* By full path: a bare name could load another installation's library. */
static int find_libpython(const char *prefix, Environment *found) {
    static const char *const patterns[] = {
        "lib/lib%s.so.1.0", "lib64/lib%s.so.1.0", "lib/*-linux-*/lib%s.so.1.0", "lib/lib%s.dylib", "lib/lib%s.so",
    };
    char pattern[PATH_MAX];
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
        if (path_format(pattern, patterns[i], found->name) && path_find(prefix, pattern, found->libpython)) return 1;
    return 0;
}

static int is_linked_in(void) { return dlsym(RTLD_DEFAULT, "Py_InitializeFromConfig") != NULL; }

/* On iOS, Python finds its compiled modules from the app's own program. Elsewhere, a name that leads to
 * no program keeps it from taking another Python on PATH for itself. */
static int name_program(Environment *found) {
#ifdef __APPLE__
    uint32_t size = PATH_MAX;
    return _NSGetExecutablePath(found->executable, &size) == 0;
#else
    return path_format(found->executable, "%s/bin/%s", found->home, found->name);
#endif
}

const char *environment_locate(Environment *found, const char *home, const char *libpython) {
    char path[PATH_MAX];
    memset(found, 0, sizeof *found);
    if (!realpath(home, found->home)) return FAIL("There is no folder %.4000s.", home);
    if (strchr(found->home, ':')) return FAIL("Python cannot run from a path that has a colon, as %s does.", found->home);
    if (!find_packages(found->home, found) || !name_program(found))
        return FAIL("%s is not a whole bundle: ganymede is not in its lib/python3.X/site-packages.", found->home);

    if (libpython && !realpath(libpython, found->libpython)) return FAIL("There is no file %.4000s.", libpython);
    if (!libpython && !is_linked_in() && !find_libpython(found->home, found))
        return FAIL("Python is not linked into this program, and lib%.32s is not in %s/lib. "
                    "Give its path to ganymede_runtime_locate.", found->name, found->home);
    if (libraries_find_damaged(found, path)) return FAIL("%s is damaged: it has been cut short.", path);
    return NULL;
}

const char *environment_find(Environment *found) {
    char prefix[PATH_MAX] = "?", base[PATH_MAX];
    memset(found, 0, sizeof *found);
    if (!find_prefix(prefix) || !find_packages(prefix, found))
        return FAIL("%s is neither a whole bundle nor a Python environment with ganymede installed. libganymede must "
                    "stay in the lib folder that it came in, or else the app must call ganymede_runtime_locate.",
                    prefix);
    if (path_find(found->packages, "ganymede/bundled", base)) return environment_locate(found, prefix, NULL);
    if (!path_format(found->executable, "%s/bin/%s", prefix, found->name) || !realpath(found->executable, base))
        return FAIL("The environment %s has lost its Python.", prefix);

    if (is_linked_in()) return NULL;
    path_cut(base);
    path_cut(base);
    if (find_libpython(base, found)) return NULL;
    if (find_venv_home(prefix, base) && (path_cut(base), find_libpython(base, found))) return NULL;
    return FAIL("The Python in %s has no shared library. On Debian and Ubuntu, install lib%.32s, and with conda, "
                "libpython. Elsewhere use a Python built with --enable-shared.", base, found->name);
}
