/* One run of a kernel: a QuickJS runtime on a thread of its own. None of these waits for it. */
#ifndef ENGINE_H
#define ENGINE_H

#include <ganymede.h>

typedef struct Engine Engine;

/* NULL if there is no thread to be had. spec_json must outlive the engine. */
Engine *engine_start(GanymedeServer *server, const char *spec_json, const char *launch_json);

void engine_send(Engine *engine, const char *channel, const char *msg_json);

/* Cuts short whatever runs. The engine then frees itself. */
void engine_stop(Engine *engine);

#endif
