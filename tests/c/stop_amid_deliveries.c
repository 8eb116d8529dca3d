/* Threads deliver without pause while the server stops, and after. */
#include "echo_kernel.h"
#include "web_client.h"

#define THREADS 4

static Echo echo;
static char kernel_id[64];
static atomic_int queued, has_stopped;

static void *deliver_without_pause(void *unused) {
    const char *line = "{\"header\":{\"msg_id\":\"m\",\"msg_type\":\"stream\"},\"content\":{\"text\":\"x\"}}";
    for (int after_stop = 0; after_stop < 1000; usleep(50)) {
        int was_stopped = has_stopped, result = ganymede_kernel_deliver(echo.server, kernel_id, "iopub", line);
        CHECK(result == GANYMEDE_NOT_RUNNING || (result == GANYMEDE_QUEUED && !was_stopped));
        queued += result == GANYMEDE_QUEUED;
        after_stop += was_stopped;
        if (was_stopped) ganymede_kernel_ended(echo.server, kernel_id, "lost");
    }
    return unused;
}

static void *stop(void *unused) {
    ganymede_server_stop(echo.server);
    return unused;
}

int main(void) {
    for (int round = 1; round <= 5; round++) {
        pthread_t threads[THREADS + 1];
        queued = has_stopped = 0;
        serve_echo(&echo, "{\"local_kernels\": false}");
        web_start_kernel(&echo, kernel_id);
        int channels = web_attach(&echo, kernel_id);
        for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, deliver_without_pause, NULL);
        while (queued < 2000) usleep(100);
        pthread_create(&threads[THREADS], NULL, stop, NULL);
        ganymede_server_stop(echo.server);
        CHECK(echo.starts == round && echo.stops == round && echo.releases == round);
        has_stopped = 1;
        for (int i = 0; i <= THREADS; i++) pthread_join(threads[i], NULL);
        close(channels);
    }
    puts("ok");
    return 0;
}
