#define _GNU_SOURCE
#include "libraries.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#ifdef __ELF__
#include <link.h>
#endif

#include "paths.h"

/* Their names are numbered, so that each comes after those that it links. */
#define LINKED_BY_PYTHON "lib/python3.*/native/*"

/* An ELF file ends with its table of sections. Apple's loader makes such a check itself. */
static int is_cut_short(const char *path) {
    int is_short = 0;
#ifdef __ELF__
    ElfW(Ehdr) header;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    is_short = read(file, &header, sizeof header) != sizeof header ||
               (memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
                lseek(file, 0, SEEK_END) < (off_t)(header.e_shoff + header.e_shnum * header.e_shentsize));
    close(file);
#endif
    (void)path;
    return is_short;
}

int libraries_find_damaged(const Environment *environment, char *path) {
    static const char *const patterns[] = {
        LINKED_BY_PYTHON,
        "lib/python3.*/lib-dynload/*.so",
        "lib/python3.*/site-packages/*/*.so",
    };
    int found = is_cut_short(environment->libpython) && path_format(path, "%s", environment->libpython);
    for (size_t i = 0; !found && i < sizeof patterns / sizeof *patterns; i++) {
        glob_t matches;
        if (!path_glob(environment->home, patterns[i], &matches)) continue;
        for (char **match = matches.gl_pathv; !found && *match; match++)
            found = is_cut_short(*match) && path_format(path, "%s", *match);
        globfree(&matches);
    }
    return found;
}

/* The loader knows a library by the name inside it, and looks no further for one that it has. */
const char *libraries_load(const Environment *environment) {
    glob_t matches;
    if (!*environment->home || !path_glob(environment->home, LINKED_BY_PYTHON, &matches)) return NULL;
    const char *problem = NULL;
    for (char **match = matches.gl_pathv; !problem && *match; match++)
        if (!dlopen(*match, RTLD_LAZY | RTLD_LOCAL)) problem = dlerror();
    globfree(&matches);
    return problem;
}
