/* The public functions. deliver and ended stay in C; the rest call abi/bridge.py. */
#define _GNU_SOURCE
#include "ganymede.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "inbox.h"
#include "interpreter.h"

struct GanymedeServer {
    Inbox *inbox;
    char *url;
    GanymedeServer *older; /* Handles last for good. Chained, they are no leak to a leak checker. */
};

/* How C and Python find each other's functions. abi/native.py mirrors it. */
static struct Bridge {
    /* Python fills these in. They return 0 on success; *text is the URL or an error. */
    int (*start)(Inbox *, const char *config_json, char **text);
    int (*register_kernel)(Inbox *, const char *spec_json, const GanymedeKernelCallbacks *, char **text);
    int (*stop)(Inbox *);

    char *(*copy_string)(const char *);
    int (*bell)(Inbox *);
    Run *(*next_ready)(Inbox *);
    Run *(*open)(Inbox *, const char *, const char *);
    int (*is_live)(Inbox *, Run *);
    int (*close)(Inbox *, Run *);
    size_t (*take)(Inbox *, Run *, size_t, const char **);
    void (*discard_taken)(Inbox *);
} bridge = {
    .copy_string = strdup,
    .bell = inbox_bell,
    .next_ready = inbox_next_ready,
    .open = inbox_open,
    .is_live = inbox_is_live,
    .close = inbox_close,
    .take = inbox_take,
    .discard_taken = inbox_discard_taken,
};

static pthread_once_t bridge_once = PTHREAD_ONCE_INIT;
static const char *bridge_problem;
static pthread_mutex_t servers_lock = PTHREAD_MUTEX_INITIALIZER;
static GanymedeServer *newest_server;

static void build_bridge(void) {
    char source[128];
    snprintf(source, sizeof source, "__import__('ganymede.abi.bridge').abi.bridge.connect(%ju)",
             (uintmax_t)(uintptr_t)&bridge);
    bridge_problem = interpreter_run(source);
}

static void hand_over(char *error, char **error_out) {
    if (error_out)
        *error_out = error;
    else
        free(error);
}

GanymedeServer *ganymede_server_start(const char *config_json, char **error_out) {
    pthread_once(&bridge_once, build_bridge);
    GanymedeServer *server = bridge_problem ? NULL : calloc(1, sizeof *server);
    if (!server || !(server->inbox = inbox_new())) {
        free(server);
        hand_over(strdup(bridge_problem ? bridge_problem : "Out of memory or file descriptors."), error_out);
        return NULL;
    }
    char *text = NULL;
    if (bridge.start(server->inbox, config_json ? config_json : "{}", &text) != 0) {
        inbox_shut(server->inbox);
        free(server->inbox);
        free(server);
        hand_over(text, error_out);
        return NULL;
    }
    server->url = text;
    pthread_mutex_lock(&servers_lock);
    server->older = newest_server;
    newest_server = server;
    pthread_mutex_unlock(&servers_lock);
    hand_over(NULL, error_out);
    return server;
}

const char *ganymede_server_url(const GanymedeServer *server) { return server ? server->url : NULL; }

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

static int is_channel(const char *name) {
    return !strcmp(name, "iopub") || !strcmp(name, "shell") || !strcmp(name, "control") || !strcmp(name, "stdin");
}

int ganymede_kernel_deliver(GanymedeServer *server, const char *kernel_id, const char *channel,
                            const char *msg_json) {
    if (!server || !kernel_id || !channel || !msg_json || !is_channel(channel)) return GANYMEDE_BAD_ARGUMENT;
    return inbox_deliver(server->inbox, kernel_id, channel, msg_json);
}

void ganymede_kernel_ended(GanymedeServer *server, const char *kernel_id, const char *reason) {
    if (server && kernel_id) inbox_ended(server->inbox, kernel_id, reason && strcmp(reason, "lost") == 0);
}
