/* Prints the p99 of ganymede_kernel_deliver in microseconds: with Python idle, then with it in a loop. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>

#include "../tests/c/echo_kernel.h"
#include "../tests/c/web_client.h"

#define CALLS 2000

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double p99(Echo *echo, const char *kernel_id) {
    static double took[CALLS];
    char message[512];
    snprintf(message, sizeof message,
             "{\"header\":{\"msg_id\":\"m\",\"msg_type\":\"stream\"},\"content\":{\"text\":\"%400d\"}}", 0);
    for (int call = 0; call < CALLS; call++, usleep(1000)) {
        double began = now();
        CHECK(ganymede_kernel_deliver(echo->server, kernel_id, "iopub", message) == GANYMEDE_QUEUED);
        took[call] = now() - began;
    }
    qsort(took, CALLS, sizeof *took, ascending);
    return took[CALLS * 99 / 100];
}

static void *keep_python_busy(void *unused) {
    ((int (*)(void))dlsym(RTLD_DEFAULT, "PyGILState_Ensure"))();
    ((int (*)(const char *))dlsym(RTLD_DEFAULT, "PyRun_SimpleString"))("while True: pass");
    return unused;
}

int main(void) {
    static Echo echo;
    char kernel_id[64];
    pthread_t spinner;
    serve_echo(&echo, "{\"local_kernels\": false}");
    web_start_kernel(&echo, kernel_id);
    while (!echo.starts) usleep(100);
    printf("%f\n", p99(&echo, kernel_id));
    pthread_create(&spinner, NULL, keep_python_busy, NULL);
    printf("%f\n", p99(&echo, kernel_id));
    return 0;
}
