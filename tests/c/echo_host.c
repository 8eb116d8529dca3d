/* Serves the echo kernel until stdin ends. Prints its URL. Each line "lose ID" on stdin loses that kernel. */
#include "echo_kernel.h"

int main(int argc, char **argv) {
    static Echo echo;
    char line[128], id[64];
    serve_echo(&echo, argc > 1 ? argv[1] : NULL);
    puts(ganymede_server_url(echo.server));
    fflush(stdout);
    while (fgets(line, sizeof line, stdin))
        if (sscanf(line, "lose %63s", id) == 1) ganymede_kernel_ended(echo.server, id, "lost");
    ganymede_server_stop(echo.server);
    return 0;
}
