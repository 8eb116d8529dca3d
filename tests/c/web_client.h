/* Just enough HTTP and websocket for a C program to be its own server's client. */
#include <arpa/inet.h>
#include <sys/socket.h>

static inline int web_request(Echo *echo, const char *method, const char *path, const char *rest) {
    int port;
    char token[128], request[1024];
    CHECK(sscanf(ganymede_server_url(echo->server), "http://127.0.0.1:%d/?token=%127s", &port, token) == 2);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(connection, (struct sockaddr *)&address, sizeof address) == 0);
    int size = snprintf(request, sizeof request, "%s %s?token=%s HTTP/1.1\r\nHost: localhost\r\n%s", method, path,
                        token, rest);
    CHECK(write(connection, request, size) == size);
    return connection;
}

/* Reads until `wanted` has come, and returns what came, with spaces for its NULs. */
static inline const char *web_await(int connection, const char *wanted) {
    static char seen[1 << 16];
    size_t size = 0;
    do {
        ssize_t more = read(connection, seen + size, sizeof seen - size - 1);
        CHECK(more > 0);
        for (; more--; size++)
            if (!seen[size]) seen[size] = ' ';
        seen[size] = '\0';
    } while (!strstr(seen, wanted));
    return seen;
}

static inline void web_start_kernel(Echo *echo, char id[64]) {
    int connection = web_request(echo, "POST", "/api/kernels", "Content-Length: 15\r\n\r\n{\"name\":\"echo\"}");
    field(web_await(connection, "lifecycle"), "{\"id\":\"", '"', id, 64);
    close(connection);
}

static inline int web_attach(Echo *echo, const char *id) {
    char path[128];
    snprintf(path, sizeof path, "/api/kernels/%s/channels", id);
    int connection = web_request(echo, "GET", path,
                                 "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
                                 "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n");
    web_await(connection, "101 Switching");
    return connection;
}

static inline void web_execute(int connection, const char *code) {
    char frame[132] = {(char)0x81}; /* A text frame, masked with zeros. */
    int size = snprintf(frame + 6, sizeof frame - 6,
                        "{\"header\":{\"msg_id\":\"%s\",\"msg_type\":\"execute_request\"},"
                        "\"content\":{\"code\":\"%s\"}}",
                        code, code);
    frame[1] = (char)(0x80 | size);
    CHECK(write(connection, frame, size + 6) == size + 6);
}
