/* What hosts have delivered and Python has yet to read: one bounded queue for each run. */
#ifndef GANYMEDE_INBOX_H
#define GANYMEDE_INBOX_H

#include <stddef.h>

typedef struct Inbox Inbox;
typedef struct Run Run;

/* The host's side: any thread. */
Inbox *inbox_new(void);
int inbox_deliver(Inbox *inbox, const char *id, const char *channel, const char *json);
void inbox_ended(Inbox *inbox, const char *id, int lost);
void inbox_shut(Inbox *inbox);

/* The server's side: its own thread only. abi/native.py mirrors these. */
int inbox_bell(Inbox *inbox);
Run *inbox_next_ready(Inbox *inbox);
Run *inbox_open(Inbox *inbox, const char *kernel_id, const char *run_id);
int inbox_is_live(Inbox *inbox, Run *run);
int inbox_close(Inbox *inbox, Run *run);

/* Takes the oldest entries, as "CHANNEL\0JSON\0" each, or "lost\0\0" or "exited\0\0" for the end.
 * The channel of a line for the log is "stdout" or "stderr".
 * Returns their length. *entries is valid until inbox_discard_taken. */
size_t inbox_take(Inbox *inbox, Run *run, size_t most, const char **entries);
void inbox_discard_taken(Inbox *inbox);

#endif
