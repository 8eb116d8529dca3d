#include "kernel_page.h"

#include <json-glib/json-glib.h>
#include <webkit2/webkit2.h>

static const char SPEC[] =
    "{\"name\": \"javascript\", \"display_name\": \"JavaScript (web view)\", \"language\": \"javascript\","
    " \"metadata\": {\"capabilities\": {\"javascript\": \"WebKit\", \"fs\": false, \"node\": false}}}";

static const char PAGE_URI[] = "app://kernels/page.html";

typedef struct {
    GAsyncQueue *calls;  /* From the server's thread. They wait here while the page loads. */
    GThreadPool *outbox; /* To the server. One thread, so order is kept. */

    /* These are the main thread's. */
    WebKitWebView *view;
    GHashTable *run_ids; /* By kernel id: the runs that the page holds. */
    gboolean is_ready;
} KernelPage;

/* From the page to the server. */

typedef struct {
    char *run_id, *channel, *json;
    const char *end_reason; /* Set in place of a message. */
} Report;

/* Off the main thread, which must not wait for a full queue. */
static void tell_server(void *data, void *server) {
    Report *report = data;
    if (report->end_reason) {
        ganymede_kernel_ended(server, report->run_id, report->end_reason);
    } else {
        int outcome;
        while ((outcome = ganymede_kernel_deliver(server, report->run_id, report->channel, report->json)) ==
               GANYMEDE_QUEUE_FULL)
            g_usleep(10000);
        if (outcome == GANYMEDE_TOO_LARGE) g_warning("Dropped a message that was too large to send");
    }
    g_free(report->run_id);
    g_free(report->channel);
    g_free(report->json);
    g_free(report);
}

static void post(KernelPage *page, Report report) {
    g_thread_pool_push(page->outbox, g_memdup2(&report, sizeof report), NULL);
}

/* From the server to the page. */

static void note_run(KernelPage *page, const char *kernel_id, const char *launch_json) {
    g_autoptr(JsonNode) launch = json_from_string(launch_json, NULL);
    const char *run_id = json_object_get_string_member(json_node_get_object(launch), "run_id");
    g_hash_table_insert(page->run_ids, g_strdup(kernel_id), g_strdup(run_id));
}

static gboolean relay_calls(void *data) {
    KernelPage *page = data;
    for (char **call; page->is_ready && (call = g_async_queue_try_pop(page->calls)); g_strfreev(call)) {
        const char *name = call[0], *kernel_id = call[1];
        if (g_str_equal(name, "start")) note_run(page, kernel_id, call[3]);
        if (g_str_equal(name, "stop")) g_hash_table_remove(page->run_ids, kernel_id);

        /* The script is a constant. Messages go as its arguments, and so are never parsed as code. */
        static const char *const PARAMETERS[] = {"name", "kernelId", "first", "second"};
        GVariantDict arguments;
        g_variant_dict_init(&arguments, NULL);
        for (int i = 0; call[i]; i++) g_variant_dict_insert(&arguments, PARAMETERS[i], "s", call[i]);
        webkit_web_view_call_async_javascript_function(page->view, "callbacks[name](kernelId, first, second)", -1,
                                                       g_variant_dict_end(&arguments), NULL, NULL, NULL, NULL, NULL);
    }
    return G_SOURCE_REMOVE;
}

/* The callbacks run on the server's thread, so they copy their strings and return. */
static void hop_to_main(KernelPage *page, const char *name, const char *kernel_id, const char *first,
                        const char *second) {
    const char *call[] = {name, kernel_id, first, second, NULL};
    g_async_queue_push(page->calls, g_strdupv((char **)call));
    g_idle_add_full(G_PRIORITY_DEFAULT, relay_calls, page, NULL);
}

static int on_start(void *page, const char *kernel_id, const char *launch_json) {
    hop_to_main(page, "start", kernel_id, SPEC, launch_json);
    return 0;
}

static void on_send(void *page, const char *kernel_id, const char *channel, const char *msg_json) {
    hop_to_main(page, "send", kernel_id, channel, msg_json);
}

static void on_stop(void *page, const char *kernel_id) {
    hop_to_main(page, "stop", kernel_id, "", "");
}

/* The web view's events. */

static char *field(JSCValue *object, const char *name) {
    g_autoptr(JSCValue) value = jsc_value_object_get_property(object, name);
    return jsc_value_to_string(value);
}

static gboolean is_run(void *kernel_id, void *run_id, void *wanted) {
    return g_str_equal(run_id, wanted);
}

static void on_script_message(WebKitUserContentManager *manager, WebKitJavascriptResult *result, KernelPage *page) {
    JSCValue *body = webkit_javascript_result_get_js_value(result);
    g_autofree char *event = field(body, "event");
    if (g_str_equal(event, "message")) {
        post(page, (Report){field(body, "runId"), field(body, "channel"), field(body, "json"), NULL});
    } else if (g_str_equal(event, "exited") || g_str_equal(event, "lost")) {
        char *run_id = field(body, "runId");
        g_hash_table_foreach_remove(page->run_ids, is_run, run_id);
        post(page, (Report){.run_id = run_id, .end_reason = g_str_equal(event, "lost") ? "lost" : "exited"});
    } else if (g_str_equal(event, "ready")) {
        page->is_ready = TRUE;
        relay_calls(page);
    }
}

static gboolean report_lost(void *kernel_id, void *run_id, void *page) {
    post(page, (Report){.run_id = g_strdup(run_id), .end_reason = "lost"});
    return TRUE;
}

static void on_web_process_terminated(WebKitWebView *view, WebKitWebProcessTerminationReason why, KernelPage *page) {
    page->is_ready = FALSE;
    g_hash_table_foreach_remove(page->run_ids, report_lost, page);
    webkit_web_view_load_uri(view, PAGE_URI);
}

/* Serves the files in the resources folder beside the program, as from an app's bundle. */
static void on_resource_request(WebKitURISchemeRequest *request, void *unused) {
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *bundle = g_path_get_dirname(program);
    g_autofree char *name = g_path_get_basename(webkit_uri_scheme_request_get_path(request));
    g_autoptr(GFile) file = g_file_new_build_filename(bundle, "resources", name, NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(GFileInputStream) stream = g_file_read(file, NULL, &error);
    if (stream) {
        const char *type = g_str_has_suffix(name, ".html") ? "text/html" : "text/javascript";
        webkit_uri_scheme_request_finish(request, G_INPUT_STREAM(stream), -1, type);
    } else {
        g_printerr("%s\n", error->message);
        webkit_uri_scheme_request_finish_error(request, error);
    }
}

int kernel_page_register(GanymedeServer *server, char **error_out) {
    KernelPage *page = g_new0(KernelPage, 1);
    page->calls = g_async_queue_new();
    page->outbox = g_thread_pool_new(tell_server, server, 1, TRUE, NULL);
    page->run_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);

    /* A context of its own: it shares neither a process nor cookies with any window. */
    g_autoptr(WebKitWebContext) context = webkit_web_context_new_ephemeral();
    webkit_web_context_register_uri_scheme(context, "app", on_resource_request, NULL, NULL);
    page->view = g_object_ref_sink(WEBKIT_WEB_VIEW(webkit_web_view_new_with_context(context)));
    g_signal_connect(page->view, "web-process-terminated", G_CALLBACK(on_web_process_terminated), page);

    WebKitUserContentManager *manager = webkit_web_view_get_user_content_manager(page->view);
    g_signal_connect(manager, "script-message-received::app", G_CALLBACK(on_script_message), page);
    webkit_user_content_manager_register_script_message_handler(manager, "app");
    webkit_web_view_load_uri(page->view, PAGE_URI);

    GanymedeKernelCallbacks callbacks = {page, on_start, on_send, on_stop, NULL};
    return ganymede_kernel_register(server, SPEC, &callbacks, error_out);
}
