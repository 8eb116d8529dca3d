/* A kernel that answers from inside its callbacks. A cell's result is its code, except for:
 *
 *   lose, crash   print a line, then end the run      hang      never finish
 *   fail          raise an error                      flood N   print N numbered lines
 *   fail-once     raise an error the first time       lose-once be lost the first time
 *   add N         add to a total that each run begins at 0
 *   count FILE    print numbered lines, slowly, until the file exists
 */
#include <ganymede.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    GanymedeServer *server;
    atomic_int starts, stops, releases;
    atomic_long messages;
    int count, has_failed, was_lost, total;
} Echo;

typedef struct {
    Echo *echo;
    char id[64], header[1024], file[512];
    long lines;
    int count;
} Request;

/* Enough JSON for what the tests send: the text between a key and the end of its flat value. */
static void field(const char *json, const char *key, char closer, char *value, size_t size) {
    const char *start = strstr(json, key), *end = start ? start += strlen(key) : NULL;
    for (; end && *end && *end != closer; end++)
        if (*end == '\\') end++;
    snprintf(value, size, "%.*s", start ? (int)(end - start) : 0, start ? start : "");
}

static int say(Request *request, const char *channel, const char *type, const char *format, ...) {
    char content[2048], message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(content, sizeof content, format, arguments);
    va_end(arguments);
    snprintf(message, sizeof message,
             "{\"header\":{\"msg_id\":\"m%ld\",\"msg_type\":\"%s\",\"session\":\"echo\",\"username\":\"\","
             "\"version\":\"5.4\"},\"parent_header\":{%s},\"metadata\":{},\"content\":%s}",
             request->echo->messages++, type, request->header, content);
    int result;
    while ((result = ganymede_kernel_deliver(request->echo->server, request->id, channel, message)) ==
           GANYMEDE_QUEUE_FULL)
        usleep(1000);
    return result;
}

static void finish(Request *request, const char *status) {
    say(request, "shell", "execute_reply", "{\"status\":%s,\"execution_count\":%d}", status, request->count);
    say(request, "iopub", "status", "{\"execution_state\":\"idle\"}");
}

static void *flood(void *argument) {
    Request *request = argument;
    for (long line = 0; line < request->lines; line++)
        if (say(request, "iopub", "stream", "{\"name\":\"stdout\",\"text\":\"%ld\\n\"}", line) != 0) break;
    finish(request, "\"ok\"");
    free(request);
    return NULL;
}

static void say_result(Request *request, const char *text) {
    say(request, "iopub", "execute_result", "{\"data\":{\"text/plain\":\"%s\"},\"metadata\":{},\"execution_count\":%d}",
        text, request->count);
    finish(request, "\"ok\"");
}

static void *count(void *argument) {
    Request *request = argument;
    char text[32];
    long line = 0;
    for (; access(request->file, F_OK) != 0; usleep(100000))
        if (say(request, "iopub", "stream", "{\"name\":\"stdout\",\"text\":\"%ld\\n\"}", line++) != 0) break;
    snprintf(text, sizeof text, "%ld lines", line);
    say_result(request, text);
    free(request);
    return NULL;
}

static void on_a_thread(void *(*work)(void *), Request *request) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, memcpy(malloc(sizeof *request), request, sizeof *request));
    pthread_detach(thread);
}

static void execute(Request *request, const char *code) {
    Echo *echo = request->echo;
    request->count = ++echo->count;
    say(request, "iopub", "execute_input", "{\"code\":\"%s\",\"execution_count\":%d}", code, request->count);
    if (!strcmp(code, "lose") || !strcmp(code, "crash") || (!strcmp(code, "lose-once") && !echo->was_lost++)) {
        say(request, "iopub", "stream", "{\"name\":\"stdout\",\"text\":\"halfway\\n\"}");
        ganymede_kernel_ended(echo->server, request->id, strcmp(code, "crash") ? "lost" : "exited");
    } else if (!strcmp(code, "fail") || (!strcmp(code, "fail-once") && !echo->has_failed++)) {
        say(request, "iopub", "error", "{\"ename\":\"Failed\",\"evalue\":\"\",\"traceback\":[]}");
        finish(request, "\"error\",\"ename\":\"Failed\",\"evalue\":\"\",\"traceback\":[]");
    } else if (sscanf(code, "flood %ld", &request->lines) == 1) {
        on_a_thread(flood, request);
    } else if (sscanf(code, "count %511s", request->file) == 1) {
        on_a_thread(count, request);
    } else if (sscanf(code, "add %ld", &request->lines) == 1) {
        char text[32];
        snprintf(text, sizeof text, "%d", echo->total += request->lines);
        say_result(request, text);
    } else if (strcmp(code, "hang") != 0) {
        say_result(request, code);
    }
}

static void echo_send(void *ctx, const char *kernel_id, const char *channel, const char *json) {
    Request request = {.echo = ctx};
    char type[64], code[1024];
    snprintf(request.id, sizeof request.id, "%s", kernel_id);
    field(json, "\"header\":{", '}', request.header, sizeof request.header);
    field(request.header, "\"msg_type\":\"", '"', type, sizeof type - 8);
    say(&request, "iopub", "status", "{\"execution_state\":\"busy\"}");
    if (!strcmp(type, "execute_request")) {
        field(json, "\"code\":\"", '"', code, sizeof code);
        execute(&request, code);
        return;
    }
    char *suffix = strstr(type, "_request");
    if (suffix) {
        strcpy(suffix, "_reply");
        say(&request, channel, type,
            "{\"status\":\"ok\",\"protocol_version\":\"5.4\",\"banner\":\"Echo\",\"history\":[],"
            "\"language_info\":{\"name\":\"echo\"}}");
    }
    say(&request, "iopub", "status", "{\"execution_state\":\"idle\"}");
}

static int echo_start(void *ctx, const char *kernel_id, const char *launch_json) {
    (void)kernel_id, (void)launch_json;
    ((Echo *)ctx)->starts++;
    ((Echo *)ctx)->total = 0;
    return 0;
}

static void echo_stop(void *ctx, const char *kernel_id) {
    (void)kernel_id;
    ((Echo *)ctx)->stops++;
}

static void echo_release(void *ctx) { ((Echo *)ctx)->releases++; }

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

static void serve_echo(Echo *echo, const char *config_json) {
    char *error = NULL;
    GanymedeKernelCallbacks callbacks = {echo, echo_start, echo_send, echo_stop, echo_release};
    echo->server = ganymede_server_start(config_json, &error);
    if (!echo->server || ganymede_kernel_register(echo->server, "{\"name\": \"echo\"}", &callbacks, &error)) {
        fprintf(stderr, "%s\n", error);
        exit(2);
    }
}
