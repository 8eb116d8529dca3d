/* An app with no web view: it starts a server and offers a kernel that runs on QuickJS. */
#include <ganymede.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

static const char SPEC[] =
    "{\"name\": \"quickjs\", \"display_name\": \"JavaScript (QuickJS)\", \"language\": \"javascript\","
    " \"metadata\": {\"capabilities\": {\"javascript\": \"QuickJS\", \"fs\": false, \"node\": false}}}";

typedef struct Kernel {
    struct Kernel *next;
    Engine *engine;
    char id[];
} Kernel;

/* Only the callbacks touch the list, and they run one at a time, so it needs no lock. */
typedef struct {
    GanymedeServer *server;
    Kernel *kernels;
} App;

static Kernel **find(App *app, const char *kernel_id) {
    Kernel **link = &app->kernels;
    while (*link && strcmp((*link)->id, kernel_id) != 0) link = &(*link)->next;
    return link;
}

static void on_stop(void *app, const char *kernel_id) {
    Kernel **link = find(app, kernel_id), *kernel = *link;
    if (!kernel) return;
    *link = kernel->next;
    engine_stop(kernel->engine);
    free(kernel);
}

static int on_start(void *context, const char *kernel_id, const char *launch_json) {
    App *app = context;
    on_stop(app, kernel_id); /* No stop follows a run that crashed. */
    Kernel *kernel = malloc(sizeof *kernel + strlen(kernel_id) + 1);
    if (!kernel || !(kernel->engine = engine_start(app->server, SPEC, launch_json))) {
        free(kernel);
        return 1;
    }
    strcpy(kernel->id, kernel_id);
    kernel->next = app->kernels;
    app->kernels = kernel;
    return 0;
}

static void on_send(void *app, const char *kernel_id, const char *channel, const char *msg_json) {
    Kernel *kernel = *find(app, kernel_id);
    if (kernel) engine_send(kernel->engine, channel, msg_json);
}

static void on_release(void *context) {
    App *app = context;
    while (app->kernels) on_stop(app, app->kernels->id);
}

static sem_t asked_to_quit;

static void on_signal(int number) {
    (void)number;
    sem_post(&asked_to_quit);
}

int main(int argc, char **argv) {
    sem_init(&asked_to_quit, 0, 0);
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);

    char *error;
    App app = {.server = ganymede_server_start(argc > 1 ? argv[1] : NULL, &error)};
    GanymedeKernelCallbacks callbacks = {&app, on_start, on_send, on_stop, on_release};
    if (!app.server || ganymede_kernel_register(app.server, SPEC, &callbacks, &error) != 0) {
        fprintf(stderr, "%s\n", error);
        ganymede_string_free(error);
        ganymede_server_stop(app.server);
        return 1;
    }
    puts(ganymede_server_url(app.server));
    fflush(stdout);

    while (sem_wait(&asked_to_quit) != 0) continue;
    ganymede_server_stop(app.server);
    return 0;
}
