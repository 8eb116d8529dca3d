/* Ganymede: a Jupyter server inside your app, serving kernels that your app runs.
 *
 *     cc app.c $(ganymede abi --cflags --libs)
 *
 * Start a server, register a kernel, and answer its callbacks with ganymede_kernel_deliver.
 *
 * STRINGS are UTF-8 and end in NUL. Those that you pass, and those that a callback is given, are
 * valid only during the call.
 *
 * MESSAGES are Jupyter messages as one JSON object, unsigned:
 *
 *     {"header": {"msg_id": ..., "msg_type": ..., "session": ..., "username": ..., "version": ...},
 *      "parent_header": {...}, "metadata": {...}, "content": {...}, "buffers": ["BASE64", ...]}
 *
 * Only header.msg_id and header.msg_type are required. Copy a request's header into the
 * parent_header of all that answers it. One kernel's messages keep their order in both directions.
 * A message is at most 256 MiB, nested at most 200 deep.
 *
 * A KERNEL must answer kernel_info_request: it is ready, and is sent requests, only once it has.
 * It brackets each request with "busy" and "idle" status messages on iopub. It is interrupted by an
 * interrupt_request on control. It cleans up before it answers shutdown_request, because stop may
 * follow the reply at once.
 *
 * A MANAGED KERNEL leaves all that to the server. Its spec names the requests that it answers:
 *
 *     "managed": ["execute", "complete", "inspect", "is_complete", "kernel_info", "comm",
 *                 "interrupt", "shutdown"]                          (only "execute" is required)
 *
 * The server answers the others, with the spec's "language_info" and "banner". It sends busy, idle
 * and execute_input, counts executions, honours silent and stop_on_error, and gives you one shell
 * request at a time. What you are sent also has "run_id" and "msg_type". You deliver short messages:
 *
 *     iopub   {"msg_type": "stream", "content": {"text": "hello\n"}}      or any other output
 *     stdin   {"msg_type": "input_request", "content": {"prompt": "?"}}   an input_reply follows
 *     shell   {"msg_type": "reply", "content": {...}}                     ends the request
 *
 * End each request and each comm message with one reply, on the channel that it came on. Empty
 * content means ok, unless you published an error. docs/kernels.md has the rest.
 *
 * A RUN is one life of a kernel, from a start callback to either the stop callback or your call of
 * ganymede_kernel_ended. Each start that succeeds is closed by one of the two. There is no
 * heartbeat. The kernel_id is the id that HTTP shows, and stays the same across restarts.
 *
 * THREADS. Callbacks run on a server thread, never yours, one at a time, and must not block: all of
 * that server's kernels wait meanwhile. Every function here may be called from any thread.
 *
 * YOUR PROCESS keeps its signal handlers, locale, environment and stdout. Warnings go to stderr, or
 * to your observer. You may start, stop and start again, and run several servers at once. It may be
 * frozen, lose its sockets or be killed, whether or not you call ganymede_server_suspend first.
 */
#ifndef GANYMEDE_H
#define GANYMEDE_H

#ifdef __cplusplus
extern "C" {
#endif

#define GANYMEDE_API __attribute__((visibility("default")))

#define GANYMEDE_VERSION "0.1.0"

/* A handle stays safe to pass to every function for good, even once its server has stopped. */
typedef struct GanymedeServer GanymedeServer;

typedef struct GanymedeKernelCallbacks {
    /* Passed to each callback. */
    void *ctx;

    /* Begin a run and return at once: 0, or anything else to fail the launch. launch_json is
     *
     *     {"kernelspec": NAME, "cwd": FOLDER, "env": {...}, "run_id": ID}
     *
     * env holds the spec's and the launch's variables only; env.JPY_SESSION_NAME is the absolute
     * path of the kernel's notebook, if it has one. If the spec has metadata.capabilities.fs, there
     * is also "files": {"url": URL, "token": TOKEN}. That token opens the contents API at that URL
     * and nothing else, cannot trust a notebook, and ends with the run. If you still run this kernel_id, replace that
     * run. A launch also fails if the run ends, or startup_timeout_secs pass, before it answers
     * kernel_info_request. After three failed launches in a row the kernel is dead. */
    int (*start)(void *ctx, const char *kernel_id, const char *launch_json);

    /* A message for the kernel, on "shell", "control" or "stdin". None follows stop. */
    void (*send)(void *ctx, const char *kernel_id, const char *channel, const char *msg_json);

    /* End the run now. Follows neither a failed start nor a ganymede_kernel_ended that came first.
     * If you call that on another thread at this very moment, the two may cross: ignore a send or
     * a stop for a run that you no longer have. */
    void (*stop)(void *ctx, const char *kernel_id);

    /* May be NULL. Called once for each registration, as it is unregistered or the server stops.
     * No callback follows. */
    void (*release)(void *ctx);
} GanymedeKernelCallbacks;

/* What ganymede_kernel_deliver returns. */
enum {
    GANYMEDE_QUEUED = 0,
    GANYMEDE_BAD_ARGUMENT = 1, /* An argument is NULL, or the channel is unknown. */
    GANYMEDE_NOT_RUNNING = 2,  /* No such run: it has ended, or the server has stopped. */
    GANYMEDE_QUEUE_FULL = 3,   /* This kernel has 256 MiB waiting. Try again shortly. */
    GANYMEDE_TOO_LARGE = 4     /* The message is over 256 MiB. */
};

/* The library's version, which may be later than the header's. It needs no server. */
GANYMEDE_API const char *ganymede_version(void);

/* Says where Python is, for a library that is neither in a Python environment nor in a bundle's lib
 * folder: one in an app's Frameworks folder, say, or compiled into the app. Call it before the first
 * start. python_home is the folder that has lib/python3.X, such as a bundle. libpython is the path of
 * Python's shared library, or NULL if Python is linked into the app or that library is in
 * python_home/lib. If the app has started Python itself, only the packages are taken from there.
 *
 * Returns 0, or nonzero and an error as ganymede_server_start gives it. A process has one Python, so
 * once that has been loaded, another python_home is an error. */
GANYMEDE_API int ganymede_runtime_locate(const char *python_home, const char *libpython, char **error_out);

/* Starts a server and returns once it listens. config_json is an object with the keys of
 * `ganymede serve --help`, such as {"root_dir": "/notes", "local_kernels": false}, or NULL for the
 * defaults: a random token, and on 127.0.0.1 the port that it last had for this root_dir, or else
 * any free one. If the last server there was killed, its sessions are listed again, and each waits
 * until it is needed. Register your kernels before you show a page.
 *
 * On failure returns NULL and, unless error_out is NULL, sets *error_out to a message that you free
 * with ganymede_string_free. On success sets it to NULL. */
GANYMEDE_API GanymedeServer *ganymede_server_start(const char *config_json, char **error_out);

/* "http://127.0.0.1:PORT/?token=...". The server owns the string, which lasts as the handle does.
 * A later call gives another only if the server lost its socket and another program took the port. */
GANYMEDE_API const char *ganymede_server_url(const GanymedeServer *server);

/* From now on, event is called with what happens, under the same rules as any callback:
 *
 *     {"type": "lifecycle", "kernel_id": ID, "kernel_name": NAME, "path": NOTEBOOK, "state": ...,
 *      "previous_state": ..., "reason": ..., "detail": ..., "run": ..., "crashes": ..., "losses": ...,
 *      "waits_for_demand": ..., "is_being_adopted": ...}
 *     {"type": "notebook", "kernel_id": ID, "previous_path": NOTEBOOK, "path": NOTEBOOK}
 *     {"type": "url", "url": URL, "files": {ID: {"url": URL, "token": TOKEN}, ...}}
 *     {"type": "warning", "message": TEXT}
 *
 * "notebook" says that a kernel's session has been given another path. A NOTEBOOK is relative to
 * root_dir, or null. A new URL ends the kernels' files tokens, and "files" has those to use now.
 * Warnings no longer go to stderr, and the first observer also gets the last 100 from before it.
 * Ignore a type or a key that you do not know.
 *
 * A server has one observer, and NULL removes it. The earlier one is not called once this returns,
 * nor is any once ganymede_server_stop has. Like register, this waits for the server's thread.
 * Returns 0, or nonzero if the server has stopped. */
GANYMEDE_API int ganymede_server_observe(GanymedeServer *server, void *ctx,
                                         void (*event)(void *ctx, const char *json));

/* The app is going to the background. Saves every open document and all that the server stores,
 * with what you have delivered so far. Until you resume, no kernel is launched, and no time counts
 * toward a start-up, a grace, a cull or a notebook run's timeout. Requests are still served, and
 * running kernels go on.
 *
 * Returns 0 if all was saved within `seconds`. Otherwise the server is suspended all the same, and
 * goes on saving. It may be repeated, and calls do not nest. From a callback it fails. */
GANYMEDE_API int ganymede_server_suspend(GanymedeServer *server, double seconds);

/* The app is back. Returns 0 once the server listens, on a new socket if the system took the old.
 * If the config names a port and another program has it, this gives an error as
 * ganymede_server_start does; the server is resumed, and keeps trying. It may be repeated. Do not
 * call it from a callback, nor under a lock that one takes. */
GANYMEDE_API int ganymede_server_resume(GanymedeServer *server, char **error_out);

/* Shuts the kernels down, releases the registrations and stops. It takes at most a moment longer
 * than shutdown_grace_secs. Ignores NULL and a server that has stopped.
 *
 * It waits for callbacks, so do not call it from one, nor under a lock that one takes. */
GANYMEDE_API void ganymede_server_stop(GanymedeServer *server);

/* Frees an error message. Ignores NULL. */
GANYMEDE_API void ganymede_string_free(char *s);

/* Offers a kind of kernel to clients. spec_json has the keys of a kernel.json, and a name:
 *
 *     {"name": "js", "display_name": "JavaScript", "language": "javascript", "metadata": {...}}
 *
 * The name is lowercased and must match [a-z0-9._-]+. argv is optional, interrupt_mode is always
 * "message", and metadata reaches clients untouched. resource_dir, if given, is a folder that has
 * its logos, such as logo-64x64.png or logo-svg.svg. The spec is listed by the time this returns,
 * after the server's other kernels, hiding one of the same name. It is the default only if there
 * are no others. The callbacks are copied. This waits for the server's thread, so do not call it
 * under a lock that a callback takes.
 *
 * Returns 0, or nonzero and an error as ganymede_server_start gives it: for bad JSON, a bad name, a
 * NULL start, send or stop, a server that has stopped, or a name already registered (the first
 * registration stays). A failed registration keeps no pointer and never calls release. */
GANYMEDE_API int ganymede_kernel_register(GanymedeServer *server, const char *spec_json,
                                          const GanymedeKernelCallbacks *callbacks, char **error_out);

/* Takes a kind of kernel off the list, shuts its kernels down as a stop would, even while the server
 * is suspended, and calls release. Their notebooks keep their Restore plans. Returns 0 once that is
 * done, and the name can be registered again. Otherwise it gives an error as ganymede_server_start
 * does: for an unknown name, or a server that is stopping, which then calls release itself. Do not
 * call it from a callback, nor under a lock that one takes. */
GANYMEDE_API int ganymede_kernel_unregister(GanymedeServer *server, const char *name, char **error_out);

/* Queues a copy of a message from the kernel, on "shell", "control", "stdin" or "iopub". It never
 * waits for the server, and may be called from a callback, and during or after a server stop.
 * Unreadable JSON is queued too; the server drops it and says so in the kernel's log.
 *
 * kernel_id may be the launch's run_id, and should be: a late call from an ended run then cannot
 * reach the run that followed it. The plain id always means the latest start, though the server
 * still drops messages that answer an ended run's requests. */
GANYMEDE_API int ganymede_kernel_deliver(GanymedeServer *server, const char *kernel_id,
                                         const char *channel, const char *msg_json);

/* Adds whole lines to a kernel's log. source is "stdout", and anything else means "stderr". The error
 * of a crash or a failed launch shows the last lines of stderr, so log before you call ended or
 * return from start. Like deliver, it takes a run_id, never waits, and is harmless at any time. */
GANYMEDE_API void ganymede_kernel_log(GanymedeServer *server, const char *kernel_id, const char *source,
                                      const char *text);

/* Says that a run ended unasked. reason is "lost" if the platform took it away: the server restarts
 * it however often that happens. Anything else, NULL too, means "exited": a crash, which counts
 * toward restart_limit.
 *
 * It takes effect after the messages already delivered and is never refused. Like deliver, it takes
 * a run_id, never waits, and is harmless at any time. */
GANYMEDE_API void ganymede_kernel_ended(GanymedeServer *server, const char *kernel_id, const char *reason);

#ifdef __cplusplus
}
#endif

#endif
