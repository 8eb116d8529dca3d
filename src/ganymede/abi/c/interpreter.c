/* No Python header is included, so that one build serves every version: symbols are looked up by
 * name, and no field of PyConfig, whose layout varies, is touched. */
#define _GNU_SOURCE
#include "interpreter.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "libraries.h"

#define PYTHON(name, result, parameters) ((result(*) parameters)dlsym(python, name))
#define NOT_STARTED "Python did not start, as its standard library is missing or damaged"
#define STACK_BYTES ((size_t)8 << 20)

typedef struct {
    int type;
    const char *function, *message;
    int exit_code;
} PyStatus;

typedef struct {
    int config_init, parse_argv, isolated, use_environment, configure_locale;
    int coerce_c_locale, coerce_c_locale_warn, utf8_mode, dev_mode, allocator;
} PyPreConfig;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;
static int is_finished;
static const char *outcome;
static pid_t owner;
static const Environment *environment;
static void *python = RTLD_DEFAULT;

static const char *describe(const char *what, const char *why) {
    static char problem[1024];
    snprintf(problem, sizeof problem, "%s: %s", what, why ? why : "no reason given");
    return problem;
}

/* Isolated, so that a stray PYTHONHOME does no harm; in UTF-8 mode, with the locale left alone.
 * Py_InitializeEx would end the host if it failed, so a PyConfig is given room, and left as Python fills it. */
static const char *initialize_up_to_3_13(void) {
    PyPreConfig first;
    PYTHON("PyPreConfig_InitIsolatedConfig", void, (PyPreConfig *))(&first);
    first.utf8_mode = 1;
    PyStatus status = PYTHON("Py_PreInitialize", PyStatus, (PyPreConfig *))(&first);
    if (status.type != 0) return describe(NOT_STARTED, status.message);

    wchar_t *(*decode)(const char *, size_t *) = PYTHON("Py_DecodeLocale", wchar_t *, (const char *, size_t *));
    PYTHON("Py_SetProgramName", void, (wchar_t *))(decode(environment->executable, NULL));
    if (*environment->home) PYTHON("Py_SetPythonHome", void, (wchar_t *))(decode(environment->home, NULL));
    static max_align_t config[4096 / sizeof(max_align_t)];
    PYTHON("PyConfig_InitIsolatedConfig", void, (void *))(config);
    status = PYTHON("Py_InitializeFromConfig", PyStatus, (void *))(config);
    return status.type == 0 ? NULL : describe(NOT_STARTED, status.message);
}

static const char *initialize_from_3_14(void) {
    void *config = PYTHON("PyInitConfig_Create", void *, (void))();
    int (*set)(void *, const char *, const char *) = PYTHON("PyInitConfig_SetStr", int, (void *, const char *, const char *));
    PYTHON("PyInitConfig_SetInt", int, (void *, const char *, int64_t))(config, "utf8_mode", 1);
    set(config, "program_name", environment->executable);
    if (*environment->home) set(config, "home", environment->home);
    const char *problem = NULL;
    if (PYTHON("Py_InitializeFromInitConfig", int, (void *))(config) != 0) {
        PYTHON("PyInitConfig_GetError", int, (void *, const char **))(config, &problem);
        problem = describe(NOT_STARTED, problem);
    }
    PYTHON("PyInitConfig_Free", void, (void *))(config);
    return problem;
}

/* The source sees `packages`. It runs a few times in a process, so its few objects are not freed. */
static const char *run(const char *source) {
    enum { FILE_INPUT = 257 };
    void *names = PYTHON("PyDict_New", void *, (void))();
    void *packages = PYTHON("PyUnicode_DecodeFSDefault", void *, (const char *))(environment->packages);
    PYTHON("PyDict_SetItemString", int, (void *, const char *, void *))(names, "packages", packages);
    if (PYTHON("PyRun_StringFlags", void *, (const char *, int, void *, void *, void *))(source, FILE_INPUT, names, names, NULL))
        return NULL;

    void *kind, *error, *traceback;
    PYTHON("PyErr_Fetch", void, (void **, void **, void **))(&kind, &error, &traceback);
    PYTHON("PyErr_NormalizeException", void, (void **, void **, void **))(&kind, &error, &traceback);
    void *text = PYTHON("PyObject_Repr", void *, (void *))(error);
    const char *why = text ? PYTHON("PyUnicode_AsUTF8", const char *, (void *))(text) : NULL;
    PYTHON("PyErr_Clear", void, (void))();
    return describe("Python could not import ganymede", why);
}

/* Debian's Python, and one that the app started, would not look for a bundle's packages. */
static const char *run_with_packages(const char *source) {
    const char *add_packages = "import site, sys\nif packages not in sys.path: site.addsitedir(packages)";
    const char *problem = *environment->home ? run(add_packages) : NULL;
    return problem ? problem : run(source);
}

/* A host may exit with a server running, and OpenSSL's own exit handler then frees what a Python
 * thread is using. This one runs first: it takes the GIL for good, and lets calls under way end. */
static void freeze_python(void) {
    if (getpid() != owner) return;
    PYTHON("PyGILState_Ensure", int, (void))();
    usleep(20000);
}

static const char *load(void) {
    const char *problem = libraries_load(environment);
    if (problem) return describe("Python did not load", problem);
    if (*environment->libpython && !(python = dlopen(environment->libpython, RTLD_NOW | RTLD_GLOBAL)))
        return describe("Python did not load", dlerror());
    if (!dlsym(python, "Py_InitializeFromConfig")) return describe("This is not Python's library", environment->libpython);

    const char *version = PYTHON("Py_GetVersion", const char *, (void))();
    const char *wanted = environment->name + strlen("python");
    size_t length = strspn(wanted, "0123456789.");
    if (strncmp(version, wanted, length) == 0 && version[length] == '.') return NULL;
    static char mismatch[160];
    snprintf(mismatch, sizeof mismatch, "The packages are for Python %.16s, and the library is Python %.*s.", wanted,
             (int)strcspn(version, " "), version);
    return mismatch;
}

static const char *initialize_and_run(const char *source) {
    const char *problem = load();
    if (!problem) problem = dlsym(python, "PyInitConfig_Create") ? initialize_from_3_14() : initialize_up_to_3_13();
    if (problem) return problem;

    /* The first import of _signal installs a SIGINT handler, whatever Python was told. */
    struct sigaction hosts_handler;
    sigaction(SIGINT, NULL, &hosts_handler);
    run("import _signal");
    sigaction(SIGINT, &hosts_handler, NULL);

    if (*environment->home) run("import sys; sys.dont_write_bytecode = True"); /* An app's files are signed. */
    problem = run("import threading, hashlib");
    if (!problem) problem = run_with_packages(source);
    PYTHON("PyEval_SaveThread", void *, (void))();
    owner = getpid();
    atexit(freeze_python);
    return problem;
}

/* Python's main thread. It never ends, or a later thread could reuse its id and pass for it. */
static void *main_thread(void *source) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    const char *problem = initialize_and_run(source);

    pthread_mutex_lock(&lock);
    outcome = problem;
    is_finished = 1;
    pthread_cond_signal(&finished);
    pthread_mutex_unlock(&lock);
    for (;;) pause();
    return NULL;
}

int interpreter_is_running(void) {
    int (*is_initialized)(void) = PYTHON("Py_IsInitialized", int, (void));
    return is_initialized && is_initialized();
}

const char *interpreter_run(const Environment *found, const char *source) {
    environment = found;
    if (interpreter_is_running()) {
        int gil = PYTHON("PyGILState_Ensure", int, (void))();
        const char *problem = run_with_packages(source);
        PYTHON("PyGILState_Release", void, (int))(gil);
        return problem;
    }

    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int failed = pthread_create(&thread, &attributes, main_thread, (void *)source);
    pthread_attr_destroy(&attributes);
    if (failed) return "Could not create a thread for Python.";

    pthread_mutex_lock(&lock);
    while (!is_finished) pthread_cond_wait(&finished, &lock);
    pthread_mutex_unlock(&lock);
    return outcome;
}
