/* deliver and ended return while another thread holds the GIL, and the queue has its bound. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "echo_kernel.h"
#include "web_client.h"

#define MIB ((size_t)1 << 20)

static Echo echo;
static char kernel_id[64], other_id[64];

static void *fill_and_end(void *unused) {
    char *text = memset(calloc(256 * MIB + 2, 1), ' ', 256 * MIB + 1);
    CHECK(ganymede_kernel_deliver(echo.server, kernel_id, "iopub", text) == GANYMEDE_TOO_LARGE);
    text[100 * MIB] = '\0';
    CHECK(ganymede_kernel_deliver(echo.server, kernel_id, "iopub", text) == GANYMEDE_QUEUED);
    CHECK(ganymede_kernel_deliver(echo.server, kernel_id, "iopub", text) == GANYMEDE_QUEUED);
    CHECK(ganymede_kernel_deliver(echo.server, kernel_id, "iopub", text) == GANYMEDE_QUEUE_FULL);
    CHECK(ganymede_kernel_deliver(echo.server, other_id, "iopub", text) == GANYMEDE_QUEUED);
    ganymede_kernel_ended(echo.server, kernel_id, "lost");
    CHECK(ganymede_kernel_deliver(echo.server, kernel_id, "iopub", "{}") == GANYMEDE_NOT_RUNNING);
    free(text);
    return unused;
}

int main(void) {
    pthread_t thread;
    serve_echo(&echo, NULL);
    web_start_kernel(&echo, kernel_id);
    web_start_kernel(&echo, other_id);
    while (echo.starts < 2) usleep(100);
    int channels = web_attach(&echo, kernel_id);
    web_execute(channels, "ready");
    web_await(channels, "execute_reply");

    int gil = ((int (*)(void))dlsym(RTLD_DEFAULT, "PyGILState_Ensure"))();
    pthread_create(&thread, NULL, fill_and_end, NULL);
    pthread_join(thread, NULL);
    ((void (*)(int))dlsym(RTLD_DEFAULT, "PyGILState_Release"))(gil);

    web_await(channels, "\"reason\":\"lost\"");
    close(channels);
    ganymede_server_stop(echo.server);
    puts("ok");
    return 0;
}
