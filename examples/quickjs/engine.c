#include "engine.h"

#include <pthread.h>
#include <quickjs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The kernel core and boot.js, as bytes. */
static const unsigned char SCRIPT[] = {
#include "script.inc"
    0};

/* Ample for QuickJS, which throws once it has used 1 MiB. Some platforms' default is less. */
enum { STACK_BYTES = 8 << 20 };

typedef struct Message {
    struct Message *next;
    bool interrupts;
    char channel[16];
    char json[];
} Message;

struct Engine {
    GanymedeServer *server;
    const char *spec_json;
    char *launch_json;
    const char *run_id;
    bool is_in_cell; /* Only a cell's code is cut short, never the kernel's own. */

    pthread_mutex_t lock; /* For all that follows. */
    pthread_cond_t changed;
    Message *first, **last;
    int interrupts_waiting;
    bool is_stopped;
};

void engine_send(Engine *engine, const char *channel, const char *msg_json) {
    Message *message = calloc(1, sizeof *message + strlen(msg_json) + 1);
    if (!message) abort();
    snprintf(message->channel, sizeof message->channel, "%s", channel);
    strcpy(message->json, msg_json);
    message->interrupts = strcmp(channel, "control") == 0 &&
                          (strstr(msg_json, "\"interrupt_request\"") || strstr(msg_json, "\"shutdown_request\""));

    pthread_mutex_lock(&engine->lock);
    *engine->last = message;
    engine->last = &message->next;
    engine->interrupts_waiting += message->interrupts;
    pthread_cond_signal(&engine->changed);
    pthread_mutex_unlock(&engine->lock);
}

void engine_stop(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    engine->is_stopped = true;
    pthread_cond_signal(&engine->changed);
    pthread_mutex_unlock(&engine->lock);
}

/* NULL once the engine is stopped. */
static Message *next_message(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    while (!engine->first && !engine->is_stopped) pthread_cond_wait(&engine->changed, &engine->lock);
    Message *message = engine->is_stopped ? NULL : engine->first;
    if (message) {
        if (!(engine->first = message->next)) engine->last = &engine->first;
        engine->interrupts_waiting -= message->interrupts;
    }
    pthread_mutex_unlock(&engine->lock);
    return message;
}

/* QuickJS asks this now and then. A yes unwinds the script past every catch, and keeps its variables. */
static int should_interrupt(JSRuntime *runtime, void *opaque) {
    Engine *engine = opaque;
    pthread_mutex_lock(&engine->lock);
    bool should = engine->is_stopped || (engine->is_in_cell && engine->interrupts_waiting);
    pthread_mutex_unlock(&engine->lock);
    return should;
}

static JSValue js_deliver(JSContext *js, JSValueConst self, int argc, JSValueConst *argv) {
    Engine *engine = JS_GetContextOpaque(js);
    const char *channel = JS_ToCString(js, argv[0]), *json = JS_ToCString(js, argv[1]);
    int outcome;
    while ((outcome = ganymede_kernel_deliver(engine->server, engine->run_id, channel, json)) == GANYMEDE_QUEUE_FULL)
        usleep(10000);
    JS_FreeCString(js, channel);
    JS_FreeCString(js, json);
    return outcome == GANYMEDE_TOO_LARGE ? JS_ThrowRangeError(js, "The output is too large to send.") : JS_UNDEFINED;
}

static JSValue js_echo(JSContext *js, JSValueConst self, int argc, JSValueConst *argv) {
    const char *ticket = JS_ToCString(js, argv[0]);
    engine_send(JS_GetContextOpaque(js), "echo", ticket);
    JS_FreeCString(js, ticket);
    return JS_UNDEFINED;
}

static JSValue js_interruptibly(JSContext *js, JSValueConst self, int argc, JSValueConst *argv) {
    Engine *engine = JS_GetContextOpaque(js);
    engine->is_in_cell = true;
    JSValue result = JS_Call(js, argv[0], JS_UNDEFINED, 0, NULL);
    engine->is_in_cell = false;
    JS_FreeValue(js, JS_IsException(result) ? JS_GetException(js) : result);
    return JS_UNDEFINED;
}

/* The kernel core uses no promises of its own, so all of this is cells' code. */
static void run_promise_jobs(Engine *engine, JSRuntime *runtime) {
    JSContext *js;
    engine->is_in_cell = true;
    for (int ran; (ran = JS_ExecutePendingJob(runtime, &js));) {
        if (ran < 0) JS_FreeValue(js, JS_GetException(js));
        /* Across an await, an interrupt is a rejection that can be caught. With no stack, no catch runs. */
        if (should_interrupt(runtime, engine)) JS_SetMaxStackSize(runtime, 1);
    }
    JS_SetMaxStackSize(runtime, JS_DEFAULT_STACK_SIZE);
    engine->is_in_cell = false;
}

/* Takes ownership of the arguments. */
static JSValue call(JSContext *js, JSValueConst function, int argc, JSValue *argv) {
    JSValue result = JS_IsException(function) ? JS_EXCEPTION : JS_Call(js, function, JS_UNDEFINED, argc, argv);
    while (argc--) JS_FreeValue(js, argv[argc]);
    return result;
}

/* Returns the function that accepts messages. */
static JSValue boot(Engine *engine, JSContext *js) {
    JSValue launch = JS_ParseJSON(js, engine->launch_json, strlen(engine->launch_json), "launch");
    JSValue run_id = JS_GetPropertyStr(js, launch, "run_id");
    engine->run_id = JS_ToCString(js, run_id);
    JS_FreeValue(js, run_id);

    JSValue start = JS_Eval(js, (const char *)SCRIPT, sizeof SCRIPT - 1, "kernel", JS_EVAL_TYPE_GLOBAL);
    JSValue arguments[] = {
        JS_ParseJSON(js, engine->spec_json, strlen(engine->spec_json), "spec"),
        launch,
        JS_NewCFunction(js, js_deliver, "deliver", 2),
        JS_NewCFunction(js, js_echo, "echo", 1),
        JS_NewCFunction(js, js_interruptibly, "interruptibly", 1),
    };
    JSValue accept = call(js, start, sizeof arguments / sizeof *arguments, arguments);
    JS_FreeValue(js, start);
    return accept;
}

static void serve(Engine *engine, JSContext *js) {
    JSValue accept = boot(engine, js);
    bool has_crashed = JS_IsException(accept);
    for (Message *message; !has_crashed && (message = next_message(engine)); free(message)) {
        JSValue arguments[] = {JS_NewString(js, message->channel), JS_NewString(js, message->json)};
        JSValue result = call(js, accept, 2, arguments);
        has_crashed = JS_IsException(result);
        JS_FreeValue(js, result);
        if (!has_crashed) run_promise_jobs(engine, JS_GetRuntime(js));
    }
    /* Harmless if it was a stop that made the script throw: that run_id is over. */
    if (has_crashed) ganymede_kernel_ended(engine->server, engine->run_id, "exited");
    JS_FreeValue(js, accept);
    JS_FreeCString(js, engine->run_id);
}

static void destroy(Engine *engine) {
    for (Message *message; (message = engine->first); free(message)) engine->first = message->next;
    pthread_cond_destroy(&engine->changed);
    pthread_mutex_destroy(&engine->lock);
    free(engine->launch_json);
    free(engine);
}

static void *work(void *opaque) {
    Engine *engine = opaque;
    JSRuntime *runtime = JS_NewRuntime();
    JSContext *js = runtime ? JS_NewContext(runtime) : NULL;
    if (!js) abort();
    JS_SetContextOpaque(js, engine);
    JS_SetInterruptHandler(runtime, should_interrupt, engine);
    serve(engine, js);
    JS_FreeContext(js);
    JS_FreeRuntime(runtime);

    /* After a crash the app still holds this engine. */
    for (Message *message; (message = next_message(engine));) free(message);
    destroy(engine);
    return NULL;
}

Engine *engine_start(GanymedeServer *server, const char *spec_json, const char *launch_json) {
    Engine *engine = malloc(sizeof *engine);
    if (!engine) return NULL;
    *engine = (Engine){
        .server = server, .spec_json = spec_json, .launch_json = strdup(launch_json), .last = &engine->first};
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->changed, NULL);

    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    bool has_started = engine->launch_json && pthread_create(&thread, &attributes, work, engine) == 0;
    pthread_attr_destroy(&attributes);
    if (!has_started) destroy(engine);
    return has_started ? engine : NULL;
}
