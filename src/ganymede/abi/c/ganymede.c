/* The public functions. deliver, ended and log stay in C; the rest call abi/bridge.py. */
#define _GNU_SOURCE
#include "ganymede.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "environment.h"
#include "inbox.h"
#include "interpreter.h"

/* An app may still hold an earlier URL, so none is ever freed. */
typedef struct Url {
    struct Url *older;
    char text[];
} Url;

struct GanymedeServer {
    Inbox *inbox;
    _Atomic(Url *) url;
    GanymedeServer *older; /* Handles last for good. Chained, they are no leak to a leak checker. */
};

/* Python calls it with the GIL, so one call ends before the next. */
static int set_url(GanymedeServer *server, const char *text) {
    Url *url = malloc(sizeof *url + strlen(text) + 1);
    if (!url) return 1;
    strcpy(url->text, text);
    url->older = server->url;
    server->url = url;
    return 0;
}

/* How C and Python find each other's functions. abi/native.py mirrors it. */
static struct Bridge {
    /* Python fills these in. They return 0 on success; otherwise they set *error. */
    int (*start)(GanymedeServer *, Inbox *, const char *config_json, char **error);
    int (*register_kernel)(Inbox *, const char *spec_json, const GanymedeKernelCallbacks *, char **error);
    int (*unregister_kernel)(Inbox *, const char *name, char **error);
    int (*observe)(Inbox *, void *ctx, void (*event)(void *, const char *));
    int (*suspend)(Inbox *, double seconds);
    int (*resume)(Inbox *, char **error);
    int (*stop)(Inbox *);

    int (*set_url)(GanymedeServer *, const char *);
    char *(*copy_string)(const char *);
    int (*bell)(Inbox *);
    Run *(*next_ready)(Inbox *);
    Run *(*open)(Inbox *, const char *, const char *);
    int (*is_live)(Inbox *, Run *);
    int (*close)(Inbox *, Run *);
    size_t (*take)(Inbox *, Run *, size_t, const char **);
    void (*discard_taken)(Inbox *);
} bridge = {
    .set_url = set_url,
    .copy_string = strdup,
    .bell = inbox_bell,
    .next_ready = inbox_next_ready,
    .open = inbox_open,
    .is_live = inbox_is_live,
    .close = inbox_close,
    .take = inbox_take,
    .discard_taken = inbox_discard_taken,
};

static pthread_mutex_t python_lock = PTHREAD_MUTEX_INITIALIZER;
static Environment environment;
static int is_located, is_loaded;
static const char *load_problem;
static pthread_mutex_t servers_lock = PTHREAD_MUTEX_INITIALIZER;
static GanymedeServer *newest_server;

/* Returns a message to free, or NULL. Python can be loaded only once, but may be looked for again. */
static char *build_bridge(void) {
    pthread_mutex_lock(&python_lock);
    const char *problem = load_problem;
    if (!is_loaded && !is_located && !interpreter_is_running()) problem = environment_find(&environment);
    if (!is_loaded && !problem) {
        char source[160];
        snprintf(source, sizeof source, "__import__('ganymede.abi.bridge').abi.bridge.connect(%ju, %zu, '%s')",
                 (uintmax_t)(uintptr_t)&bridge, sizeof bridge, GANYMEDE_VERSION);
        problem = load_problem = interpreter_run(&environment, source);
        is_loaded = 1;
    }
    char *copy = problem ? strdup(problem) : NULL;
    pthread_mutex_unlock(&python_lock);
    return copy;
}

static void hand_over(char *error, char **error_out) {
    if (error_out)
        *error_out = error;
    else
        free(error);
}

const char *ganymede_version(void) { return GANYMEDE_VERSION; }

int ganymede_runtime_locate(const char *python_home, const char *libpython, char **error_out) {
    static Environment located;
    pthread_mutex_lock(&python_lock);
    const char *problem = python_home ? environment_locate(&located, python_home, libpython) : "python_home is NULL";
    if (!problem && !is_loaded) {
        environment = located;
        is_located = 1;
    } else if (!problem && strcmp(located.home, environment.home) != 0) {
        problem = "Python has been loaded from another place. Call ganymede_runtime_locate before the first start.";
    }
    hand_over(problem ? strdup(problem) : NULL, error_out);
    pthread_mutex_unlock(&python_lock);
    return problem != NULL;
}

GanymedeServer *ganymede_server_start(const char *config_json, char **error_out) {
    char *error = build_bridge();
    GanymedeServer *server = error ? NULL : calloc(1, sizeof *server);
    if (!server || !(server->inbox = inbox_new())) {
        free(server);
        hand_over(error ? error : strdup("Out of memory or file descriptors."), error_out);
        return NULL;
    }
    if (bridge.start(server, server->inbox, config_json ? config_json : "{}", &error) != 0) {
        inbox_shut(server->inbox);
        free(server->inbox);
        free(server);
        hand_over(error, error_out);
        return NULL;
    }
    pthread_mutex_lock(&servers_lock);
    server->older = newest_server;
    newest_server = server;
    pthread_mutex_unlock(&servers_lock);
    hand_over(NULL, error_out);
    return server;
}

const char *ganymede_server_url(const GanymedeServer *server) {
    Url *url = server ? server->url : NULL;
    return url ? url->text : NULL;
}

int ganymede_server_observe(GanymedeServer *server, void *ctx, void (*event)(void *ctx, const char *json)) {
    return !server || bridge.observe(server->inbox, ctx, event) != 0;
}

int ganymede_server_suspend(GanymedeServer *server, double seconds) {
    return !server || bridge.suspend(server->inbox, seconds) != 0;
}

int ganymede_server_resume(GanymedeServer *server, char **error_out) {
    char *error = server ? NULL : strdup("server is NULL");
    int failed = !server || bridge.resume(server->inbox, &error) != 0;
    hand_over(error, error_out);
    return failed;
}

void ganymede_server_stop(GanymedeServer *server) {
    if (server && bridge.stop(server->inbox) == 0) inbox_shut(server->inbox);
}

void ganymede_string_free(char *s) { free(s); }

int ganymede_kernel_register(GanymedeServer *server, const char *spec_json,
                             const GanymedeKernelCallbacks *callbacks, char **error_out) {
    const char *problem = !server             ? "server is NULL"
                          : !spec_json        ? "spec_json is NULL"
                          : !callbacks        ? "callbacks is NULL"
                          : !callbacks->start ? "The start callback is NULL"
                          : !callbacks->send  ? "The send callback is NULL"
                          : !callbacks->stop  ? "The stop callback is NULL"
                                              : NULL;
    char *error = problem ? strdup(problem) : NULL;
    int failed = problem || bridge.register_kernel(server->inbox, spec_json, callbacks, &error) != 0;
    hand_over(error, error_out);
    return failed;
}

int ganymede_kernel_unregister(GanymedeServer *server, const char *name, char **error_out) {
    const char *problem = !server ? "server is NULL" : !name ? "name is NULL" : NULL;
    char *error = problem ? strdup(problem) : NULL;
    int failed = problem || bridge.unregister_kernel(server->inbox, name, &error) != 0;
    hand_over(error, error_out);
    return failed;
}

static int is_channel(const char *name) {
    return !strcmp(name, "iopub") || !strcmp(name, "shell") || !strcmp(name, "control") || !strcmp(name, "stdin");
}

int ganymede_kernel_deliver(GanymedeServer *server, const char *kernel_id, const char *channel,
                            const char *msg_json) {
    if (!server || !kernel_id || !channel || !msg_json || !is_channel(channel)) return GANYMEDE_BAD_ARGUMENT;
    return inbox_deliver(server->inbox, kernel_id, channel, msg_json);
}

void ganymede_kernel_log(GanymedeServer *server, const char *kernel_id, const char *source, const char *text) {
    if (server && kernel_id && text)
        inbox_deliver(server->inbox, kernel_id, source && !strcmp(source, "stdout") ? "stdout" : "stderr", text);
}

void ganymede_kernel_ended(GanymedeServer *server, const char *kernel_id, const char *reason) {
    if (server && kernel_id) inbox_ended(server->inbox, kernel_id, reason && strcmp(reason, "lost") == 0);
}
