/* No Python header is included, so that one build serves every version: symbols are looked up by
 * name, and PyConfig, whose layout varies, is avoided. */
#define _GNU_SOURCE
#include "interpreter.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <wchar.h>

#include "environment.h"

#define PYTHON(name, result, parameters) ((result(*) parameters)dlsym(RTLD_DEFAULT, name))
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

static const char *describe(const char *what, const char *why) {
    static char problem[1024];
    snprintf(problem, sizeof problem, "%s: %s", what, why ? why : "no reason given");
    return problem;
}

/* Isolated, so that a stray PYTHONHOME cannot end the host; in UTF-8 mode, with the locale left alone. */
static const char *initialize_up_to_3_13(const char *executable) {
    PyPreConfig config;
    PYTHON("PyPreConfig_InitIsolatedConfig", void, (PyPreConfig *))(&config);
    config.utf8_mode = 1;
    PyStatus status = PYTHON("Py_PreInitialize", PyStatus, (PyPreConfig *))(&config);
    if (status.type != 0) return describe("Python did not start", status.message);
    *(int *)dlsym(RTLD_DEFAULT, "Py_IsolatedFlag") = 1;
    wchar_t *name = PYTHON("Py_DecodeLocale", wchar_t *, (const char *, size_t *))(executable, NULL);
    PYTHON("Py_SetProgramName", void, (wchar_t *))(name);
    PYTHON("Py_InitializeEx", void, (int))(0);
    return NULL;
}

static const char *initialize_from_3_14(const char *executable) {
    void *config = PYTHON("PyInitConfig_Create", void *, (void))();
    PYTHON("PyInitConfig_SetInt", int, (void *, const char *, int64_t))(config, "utf8_mode", 1);
    PYTHON("PyInitConfig_SetStr", int, (void *, const char *, const char *))(config, "program_name", executable);
    const char *problem = NULL;
    if (PYTHON("Py_InitializeFromInitConfig", int, (void *))(config) != 0) {
        PYTHON("PyInitConfig_GetError", int, (void *, const char **))(config, &problem);
        problem = describe("Python did not start", problem);
    }
    PYTHON("PyInitConfig_Free", void, (void *))(config);
    return problem;
}

static const char *run(const char *source) {
    if (PYTHON("PyRun_SimpleString", int, (const char *))(source) == 0) return NULL;
    return "Python could not import ganymede. The traceback is on stderr.";
}

/* A host may exit with a server running, and OpenSSL's own exit handler then frees what a Python
 * thread is using. This one runs first: it takes the GIL for good, and lets calls under way end. */
static void freeze_python(void) {
    if (getpid() != owner) return;
    PYTHON("PyGILState_Ensure", int, (void))();
    usleep(20000);
}

static const char *initialize_and_run(const char *source) {
    static Environment environment;
    const char *problem = environment_find(&environment);
    if (problem) return problem;
    if (!dlopen(environment.libpython, RTLD_NOW | RTLD_GLOBAL)) return describe("Python did not load", dlerror());

    problem = dlsym(RTLD_DEFAULT, "PyInitConfig_Create") ? initialize_from_3_14(environment.executable)
                                                         : initialize_up_to_3_13(environment.executable);
    if (problem) return problem;

    /* The first import of _signal installs a SIGINT handler, whatever Python was told. */
    struct sigaction hosts_handler;
    sigaction(SIGINT, NULL, &hosts_handler);
    run("import _signal");
    sigaction(SIGINT, &hosts_handler, NULL);

    problem = run("import threading, hashlib");
    if (!problem) problem = run(source);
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

const char *interpreter_run(const char *source) {
    int (*is_initialized)(void) = PYTHON("Py_IsInitialized", int, (void));
    if (is_initialized && is_initialized()) {
        int gil = PYTHON("PyGILState_Ensure", int, (void))();
        const char *problem = run(source);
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
