/* Serves the echo kernel until stdin ends. Prints its URL. It takes these lines on stdin:
 *
 *   lose ID       loses that kernel
 *   suspend       these two print what the call returns
 *   resume
 *   cut           shuts every network socket, as iOS does to an app in the background, and prints how many
 */
#include <sys/socket.h>

#include "echo_kernel.h"

static int shut_sockets(void) {
    int sockets[1024], count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        struct sockaddr_storage address;
        socklen_t size = sizeof address;
        if (getsockname(descriptor, (struct sockaddr *)&address, &size) == 0 && address.ss_family == AF_INET)
            sockets[count++] = descriptor;
    }
    for (int i = count; i--;) shutdown(sockets[i], SHUT_RDWR);
    return count;
}

int main(int argc, char **argv) {
    static Echo echo;
    char line[128], id[64];
    setvbuf(stdout, NULL, _IOLBF, 0);
    serve_echo(&echo, argc > 1 ? argv[1] : NULL);
    puts(ganymede_server_url(echo.server));
    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "lose %63s", id) == 1) ganymede_kernel_ended(echo.server, id, "lost");
        if (!strcmp(line, "suspend\n")) printf("%d\n", ganymede_server_suspend(echo.server, 30));
        if (!strcmp(line, "resume\n")) printf("%d\n", ganymede_server_resume(echo.server, NULL));
        if (!strcmp(line, "cut\n")) printf("%d\n", shut_sockets());
    }
    ganymede_server_stop(echo.server);
    return 0;
}
