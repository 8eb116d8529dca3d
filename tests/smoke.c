/* A plain C program that starts a server, registers a kernel, and runs a cell on it as a client. */
#include "c/echo_kernel.h"
#include "c/web_client.h"

int main(void) {
    Echo echo = {0};
    char kernel_id[64];
    serve_echo(&echo, NULL);
    web_start_kernel(&echo, kernel_id);
    int channels = web_attach(&echo, kernel_id);
    web_execute(channels, "hello");
    web_await(channels, "\"text/plain\":\"hello\"");
    close(channels);
    ganymede_server_stop(echo.server);
    CHECK(echo.starts == 1 && echo.stops == 1 && echo.releases == 1);
    puts("ok");
    return 0;
}
