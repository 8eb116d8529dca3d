/* Serves the kernel that backends/test_managed_conformance.py describes, until stdin ends. It has one run at a time. */
#include <ganymede.h>
#include <jansson.h>
#include <string.h>

static GanymedeServer *server;
static char run_id[128];
static long total;
static int is_spinning;

static void say(const char *channel, const char *type, json_t *content, json_t *buffers) {
    json_t *message = json_pack("{s:s, s:o*, s:o*}", "msg_type", type, "content", content, "buffers", buffers);
    char *text = json_dumps(message, 0);
    ganymede_kernel_deliver(server, run_id, channel, text);
    free(text);
    json_decref(message);
}

static const char *field(json_t *object, const char *key) { return json_string_value(json_object_get(object, key)); }

static void reply(json_t *content) { say("shell", "reply", content, NULL); }

static void fail(const char *name, const char *text) {
    reply(json_pack("{s:s, s:s, s:s}", "status", "error", "ename", name, "evalue", text));
}

static void print(const char *text) { say("iopub", "stream", json_pack("{s:s+}", "text", text, "\n"), NULL); }

static void give(const char *text) {
    say("iopub", "execute_result", json_pack("{s:{s:s}}", "data", "text/plain", text), NULL);
    reply(NULL);
}

static void execute(const char *code) {
    const char *rest = strchr(code, ' ') ? strchr(code, ' ') + 1 : "";
    char text[32];
    if (!strncmp(code, "print ", 6)) {
        print(rest);
        reply(NULL);
    } else if (!strncmp(code, "show ", 5)) {
        say("iopub", "display_data", json_pack("{s:{s:s}}", "data", "text/html", rest), NULL);
        reply(NULL);
    } else if (!strncmp(code, "open ", 5)) {
        say("iopub", "comm_open", json_pack("{s:s, s:s}", "comm_id", "own", "target_name", rest), json_pack("[s]", "AP8="));
        reply(NULL);
    } else if (!strncmp(code, "ask ", 4)) {
        say("stdin", "input_request", json_pack("{s:s}", "prompt", rest), NULL);
    } else if (!strncmp(code, "add ", 4)) {
        snprintf(text, sizeof text, "%ld", total += atol(rest));
        give(text);
    } else if (!strncmp(code, "flood ", 6)) {
        for (long number = 0; number < atol(rest); number++) snprintf(text, sizeof text, "%ld", number), print(text);
        reply(NULL);
    } else if (!strcmp(code, "spin")) {
        print("spinning");
        is_spinning = 1;
    } else if (!strcmp(code, "lose")) {
        ganymede_kernel_ended(server, run_id, "lost");
    } else {
        fail("Unknown", code);
    }
}

static void complete(const char *word) {
    static const char *const names[] = {"add", "ask", "print"};
    json_t *matches = json_array();
    for (int i = 0; i < 3; i++)
        if (!strncmp(names[i], word, strlen(word))) json_array_append_new(matches, json_string(names[i]));
    reply(json_pack("{s:o}", "matches", matches));
}

static void on_send(void *ctx, const char *kernel_id, const char *channel, const char *text) {
    (void)ctx, (void)kernel_id;
    json_t *request = json_loads(text, 0, NULL), *content = json_object_get(request, "content");
    const char *type = field(request, "msg_type");
    snprintf(run_id, sizeof run_id, "%s", field(request, "run_id"));
    if (!strcmp(type, "execute_request")) {
        execute(field(content, "code"));
    } else if (!strcmp(type, "input_reply")) {
        field(content, "ename") ? fail(field(content, "ename"), "") : give(field(content, "value"));
    } else if (!strcmp(type, "complete_request")) {
        complete(field(content, "word"));
    } else if (!strcmp(type, "inspect_request")) {
        int is_known = !strcmp(field(content, "word"), "add");
        reply(is_known ? json_pack("{s:{s:s}}", "data", "text/plain", "Adds to the total.") : NULL);
    } else if (!strcmp(type, "interrupt_request")) {
        say(channel, "reply", NULL, NULL);
        if (is_spinning) fail("KeyboardInterrupt", "");
        is_spinning = 0;
    } else if (strcmp(field(content, "target_name"), "echo") != 0) {
        fail("Unknown", field(content, "target_name"));
    } else {
        json_t *buffers = json_object_get(request, "buffers");
        if (!strcmp(type, "comm_msg")) say("iopub", type, json_incref(content), json_incref(buffers));
        reply(NULL);
    }
    json_decref(request);
}

static int on_start(void *ctx, const char *kernel_id, const char *launch) {
    (void)ctx, (void)kernel_id, (void)launch;
    return total = is_spinning = 0;
}

static void on_stop(void *ctx, const char *kernel_id) { (void)ctx, (void)kernel_id; }

int main(int argc, char **argv) {
    const char *spec = "{\"name\": \"subject\", \"language\": \"orders\", \"language_info\": {\"version\": \"1\"},"
                       " \"banner\": \"At your service\","
                       " \"managed\": [\"execute\", \"complete\", \"inspect\", \"comm\", \"interrupt\"]}";
    char *error;
    GanymedeKernelCallbacks callbacks = {NULL, on_start, on_send, on_stop, NULL};
    server = ganymede_server_start(argv[argc - 1], &error);
    if (!server || ganymede_kernel_register(server, spec, &callbacks, &error)) return fprintf(stderr, "%s\n", error), 1;
    puts(ganymede_server_url(server));
    fflush(stdout);
    while (getchar() != EOF) continue;
    ganymede_server_stop(server);
}
