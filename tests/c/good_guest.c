/* The process is as it was, with two servers running, and after they have stopped. */
#define _GNU_SOURCE
#include <locale.h>
#include <signal.h>

#include "echo_kernel.h"
#include "web_client.h"

static void describe_process(char *text, size_t size) {
    FILE *out = fmemopen(text, size, "w");
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < 32; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        fprintf(out, "%d %p %d\n", number, (void *)action.sa_handler, sigismember(&blocked, number));
    }
    fprintf(out, "%s\n", setlocale(LC_ALL, NULL));
    for (char **variable = environ; *variable; variable++) fprintf(out, "%s\n", *variable);
    fclose(out);
}

static void run_a_cell(Echo *echo) {
    char kernel_id[64];
    web_start_kernel(echo, kernel_id);
    int channels = web_attach(echo, kernel_id);
    web_execute(channels, "flood 20000");
    web_await(channels, "stream");
    close(channels); /* The server now writes to a closed socket, which must not raise SIGPIPE. */
    channels = web_attach(echo, kernel_id);
    close(channels);
}

int main(void) {
    static char before[1 << 16], during[1 << 16], after[1 << 16];
    static Echo first, second, third;
    describe_process(before, sizeof before);
    serve_echo(&first, NULL);
    serve_echo(&second, NULL);
    run_a_cell(&first);
    describe_process(during, sizeof during);
    ganymede_server_stop(first.server);
    run_a_cell(&second);
    ganymede_server_stop(second.server);
    serve_echo(&third, NULL);
    run_a_cell(&third);
    describe_process(after, sizeof after);
    CHECK(!strcmp(before, during) && !strcmp(before, after));
    return 0; /* With a server running. */
}
