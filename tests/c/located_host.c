/* located_host HOME LIBPYTHON CONFIG serves the echo kernel on that Python until stdin ends. "-" stands for NULL.
 * It prints its URL, or else the error, and then that it is still alive. */
#include "echo_kernel.h"

int main(int argc, char **argv) {
    static Echo echo;
    char *error = NULL;
    CHECK(argc == 4);
    CHECK(ganymede_runtime_locate("/a wrong guess", NULL, NULL) != 0); /* It must leave no trace. */
    if (strcmp(argv[1], "-") != 0) ganymede_runtime_locate(argv[1], strcmp(argv[2], "-") ? argv[2] : NULL, &error);
    if (!error) ganymede_server_stop(ganymede_server_start(argv[3], &error));
    if (error) return printf("%s\nalive\n", error), 0;

    CHECK(ganymede_runtime_locate("/", NULL, NULL) != 0);
    CHECK(!strcmp(argv[1], "-") || ganymede_runtime_locate(argv[1], strcmp(argv[2], "-") ? argv[2] : NULL, NULL) == 0);
    serve_echo(&echo, argv[3]);
    puts(ganymede_server_url(echo.server));
    fflush(stdout);
    while (getchar() != EOF) continue;
    ganymede_server_stop(echo.server);
    return 0;
}
