/* A desktop has two ways into the background: minimizing the window, and Ctrl+Z, which freezes the app as well. */
#include "background.h"

#include <glib-unix.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define SECONDS_TO_SAVE 5

static void say(const char *line) {
    puts(line);
    fflush(stdout);
}

/* It may wait on the main thread, since no callback waits for that. */
static void enter_background(GanymedeServer *server) {
    say(ganymede_server_suspend(server, SECONDS_TO_SAVE) == 0 ? "Suspended. All is saved."
                                                              : "Suspended. Not all is saved.");
}

static void enter_foreground(GanymedeServer *server) {
    char *error;
    say(ganymede_server_resume(server, &error) == 0 ? "Resumed." : error);
    ganymede_string_free(error);
}

static gboolean on_window_state(GtkWidget *window, GdkEventWindowState *event, GanymedeServer *server) {
    if (event->changed_mask & GDK_WINDOW_STATE_ICONIFIED)
        (event->new_window_state & GDK_WINDOW_STATE_ICONIFIED ? enter_background : enter_foreground)(server);
    return FALSE;
}

/* GLib does not pass this signal on, and its handler may do next to nothing. */
static int ctrl_z[2];

static void on_sigtstp(int number) {
    ssize_t written = write(ctrl_z[1], "", 1);
    (void)written;
}

static gboolean on_ctrl_z(int descriptor, GIOCondition condition, void *server) {
    char byte;
    if (read(descriptor, &byte, 1) == 1) {
        enter_background(server);
        raise(SIGSTOP); /* It returns after `fg`. */
        enter_foreground(server);
    }
    return G_SOURCE_CONTINUE;
}

void background_follow(GtkWidget *window, GanymedeServer *server) {
    g_signal_connect(window, "window-state-event", G_CALLBACK(on_window_state), server);
    if (g_unix_open_pipe(ctrl_z, FD_CLOEXEC, NULL)) {
        g_unix_fd_add(ctrl_z[0], G_IO_IN, on_ctrl_z, server);
        signal(SIGTSTP, on_sigtstp);
    }
}
