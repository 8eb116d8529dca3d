/* An app built as one on WKWebView would be: JupyterLab in a window, and kernels in a hidden page. */
#include <ganymede.h>
#include <glib-unix.h>
#include <json-glib/json-glib.h>
#include <stdio.h>
#include <webkit2/webkit2.h>

#include "background.h"
#include "kernel_page.h"

/* What is not a JSON object is left for the server to refuse. */
static char *with_lab(const char *config_json) {
    g_autoptr(JsonNode) config = json_from_string(config_json, NULL);
    if (!config || !JSON_NODE_HOLDS_OBJECT(config)) return g_strdup(config_json);
    json_object_set_boolean_member(json_node_get_object(config), "lab", TRUE);
    return json_to_string(config, FALSE);
}

static void stop_server(GTask *task, void *source, void *server, GCancellable *cancellable) {
    ganymede_server_stop(server);
    g_task_return_boolean(task, TRUE);
}

static void on_server_stopped(GObject *source, GAsyncResult *result, void *unused) {
    gtk_main_quit();
}

/* Stopping waits for the kernels' replies, which come through the main loop, so it needs a thread. */
static gboolean quit(void *server) {
    static gboolean is_quitting;
    if (!is_quitting) {
        is_quitting = TRUE;
        g_autoptr(GTask) task = g_task_new(NULL, NULL, on_server_stopped, NULL);
        g_task_set_task_data(task, server, NULL);
        g_task_run_in_thread(task, stop_server);
    }
    return G_SOURCE_CONTINUE;
}

static void show_lab(WebKitWebView *view, GanymedeServer *server) {
    g_autoptr(GString) url = g_string_new(ganymede_server_url(server));
    g_string_insert(url, strcspn(url->str, "?"), "lab");
    webkit_web_view_load_uri(view, url->str);
}

static void on_web_process_terminated(WebKitWebView *view, WebKitWebProcessTerminationReason why, void *server) {
    show_lab(view, server);
}

static gboolean show_lab_again(void *view) {
    show_lab(view, g_object_get_data(view, "server"));
    return G_SOURCE_REMOVE;
}

/* On the server's thread. */
static void on_event(void *view, const char *json) {
    g_autoptr(JsonNode) event = json_from_string(json, NULL);
    JsonObject *keys = event ? json_node_get_object(event) : NULL;
    const char *type = keys ? json_object_get_string_member(keys, "type") : "";
    if (g_str_equal(type, "url")) g_idle_add(show_lab_again, view);
    if (g_str_equal(type, "warning")) g_message("%s", json_object_get_string_member(keys, "message"));
}

static void open_window(GanymedeServer *server) {
    g_autoptr(WebKitWebContext) context = webkit_web_context_new_ephemeral();
    GtkWidget *view = g_object_ref_sink(webkit_web_view_new_with_context(context));
    g_object_set_data(G_OBJECT(view), "server", server);
    ganymede_server_observe(server, view, on_event);
    g_signal_connect(view, "web-process-terminated", G_CALLBACK(on_web_process_terminated), server);
    show_lab(WEBKIT_WEB_VIEW(view), server);

    GtkWidget *window = gtk_window_new(GTK_WINDOW_TOPLEVEL);
    gtk_window_set_title(GTK_WINDOW(window), "Ganymede");
    gtk_window_set_default_size(GTK_WINDOW(window), 1200, 800);
    gtk_container_add(GTK_CONTAINER(window), view);
    g_signal_connect_swapped(window, "destroy", G_CALLBACK(quit), server);
    background_follow(window, server);
    gtk_widget_show_all(window);
}

int main(int argc, char **argv) {
    gtk_init(NULL, NULL);

    char *error;
    g_autofree char *config_json = with_lab(argc > 1 ? argv[1] : "{}");
    GanymedeServer *server = ganymede_server_start(config_json, &error);
    if (!server || kernel_page_register(server, &error) != 0) {
        fprintf(stderr, "%s\n", error);
        ganymede_string_free(error);
        ganymede_server_stop(server);
        return 1;
    }
    g_unix_signal_add(SIGINT, quit, server);
    g_unix_signal_add(SIGTERM, quit, server);
    open_window(server);
    puts(ganymede_server_url(server));
    fflush(stdout);

    gtk_main();
    return 0;
}
