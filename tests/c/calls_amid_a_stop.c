/* Each function that an app needs in the background has threads that call it while the server stops, and after. */
#include "echo_kernel.h"
#include "web_client.h"

static Echo echo;
static char kernel_id[64];
static atomic_int calls, has_stopped, names, registrations, releases, events;

static void count_release(void *unused) {
    (void)unused;
    releases++;
}

static void count_event(void *ctx, const char *json) {
    CHECK(ctx == &echo && !has_stopped && strstr(json, "\"type\""));
    CHECK(ganymede_server_suspend(echo.server, 1) != 0);
    events++;
}

static int suspend(void) { return ganymede_server_suspend(echo.server, calls % 2 ? 0 : 60); }

static int resume(void) {
    char *error;
    int failed = ganymede_server_resume(echo.server, &error);
    CHECK(!failed == !error && !strncmp(ganymede_server_url(echo.server), "http://", 7));
    ganymede_string_free(error);
    return failed;
}

static int observe(void) { return ganymede_server_observe(echo.server, &echo, count_event); }

static int log_a_line(void) {
    ganymede_kernel_log(echo.server, kernel_id, "stderr", ganymede_version());
    return 1;
}

static int register_and_unregister(void) {
    char spec[64], name[32], *error;
    GanymedeKernelCallbacks callbacks = {&echo, echo_start, echo_send, echo_stop, count_release};
    snprintf(name, sizeof name, "k%d", names++);
    snprintf(spec, sizeof spec, "{\"name\": \"%s\"}", name);
    registrations += ganymede_kernel_register(echo.server, spec, &callbacks, NULL) == 0;
    int failed = ganymede_kernel_unregister(echo.server, name, &error);
    CHECK(!failed == !error);
    ganymede_string_free(error);
    return failed;
}

static int (*const CALLS[])(void) = {suspend, resume, observe, log_a_line, register_and_unregister};
#define THREADS (2 * sizeof CALLS / sizeof *CALLS)

static void *repeat(void *number) {
    for (int after_stop = 0; after_stop < 20; usleep(500)) {
        calls++;
        int was_stopped = has_stopped;
        CHECK(CALLS[(size_t)number / 2]() != 0 || !was_stopped);
        after_stop += was_stopped;
    }
    return NULL;
}

int main(void) {
    for (int round = 1; round <= 5; round++) {
        pthread_t threads[THREADS];
        calls = has_stopped = events = 0;
        serve_echo(&echo, "{\"local_kernels\": false, \"state_dir\": \"state\"}");
        web_start_kernel(&echo, kernel_id);
        int channels = web_attach(&echo, kernel_id);
        web_execute(channels, "x");
        web_await(channels, "execute_reply");
        for (size_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, repeat, (void *)i);
        CHECK(observe() == 0);
        while (calls < 500) usleep(100);
        ganymede_server_stop(echo.server);
        has_stopped = 1;
        for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        CHECK(echo.stops == round && echo.releases == round && releases == registrations && events >= 2);
        close(channels);
    }
    puts("ok");
    return 0;
}
