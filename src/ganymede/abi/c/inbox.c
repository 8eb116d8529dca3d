#define _GNU_SOURCE
#include "inbox.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ganymede.h"

#define MESSAGE_LIMIT ((size_t)256 << 20)
#define QUEUE_LIMIT ((size_t)256 << 20)
#define BATCH_BYTES ((size_t)256 << 10)
#define BUCKETS 1024

typedef struct Entry {
    struct Entry *next;
    size_t size;
    char bytes[];
} Entry;

typedef struct Name {
    struct Name *next;
    char *id;
    Run *run;
} Name;

struct Run {
    Name by_kernel_id, by_run_id;
    Entry *first, *last;
    size_t bytes;
    const char *ending; /* Set once the host has called ended, so that it needs no allocation. */
    int is_ready;
    Run *next_ready;
};

struct Inbox {
    pthread_mutex_t lock;
    Name **names; /* Live runs only. NULL once shut. */
    Run *first_ready, *last_ready;
    int bell[2];
    char *batch;  /* Small entries are taken together, through this. */
    Entry *taken; /* A lone one, which may be large, is lent as it is. */
};

static Name **bucket(Inbox *inbox, const char *id) {
    size_t hash = 5381;
    for (; *id; id++) hash = hash * 33 + (unsigned char)*id;
    return &inbox->names[hash % BUCKETS];
}

static Run *find(Inbox *inbox, const char *id) {
    if (!inbox->names) return NULL;
    for (Name *name = *bucket(inbox, id); name; name = name->next)
        if (strcmp(name->id, id) == 0) return name->run;
    return NULL;
}

static void add_name(Inbox *inbox, Name *name) {
    Name **head = bucket(inbox, name->id);
    name->next = *head;
    *head = name;
}

static void remove_name(Inbox *inbox, Name *name) {
    Name **link = bucket(inbox, name->id);
    while (*link != name) link = &(*link)->next;
    *link = name->next;
}

static void remove_names(Inbox *inbox, Run *run) {
    remove_name(inbox, &run->by_kernel_id);
    remove_name(inbox, &run->by_run_id);
}

static void mark_ready(Inbox *inbox, Run *run) {
    if (run->is_ready) return;
    run->is_ready = 1;
    run->next_ready = NULL;
    if (inbox->last_ready) {
        inbox->last_ready->next_ready = run;
    } else {
        inbox->first_ready = run;
        /* A write fails only if the pipe is full, and then the bell is ringing already. */
        ssize_t written = write(inbox->bell[1], "", 1);
        (void)written;
    }
    inbox->last_ready = run;
}

static void unmark_ready(Inbox *inbox, Run *run) {
    Run *before = NULL, **link = &inbox->first_ready;
    for (; *link != run; link = &before->next_ready) before = *link;
    *link = run->next_ready;
    if (inbox->last_ready == run) inbox->last_ready = before;
    run->is_ready = 0;
}

static void free_entries(Entry *entry) {
    while (entry) {
        Entry *next = entry->next;
        free(entry);
        entry = next;
    }
}

static void free_run(Run *run) {
    free_entries(run->first);
    free(run->by_kernel_id.id);
    free(run->by_run_id.id);
    free(run);
}

Inbox *inbox_new(void) {
    Inbox *inbox = calloc(1, sizeof *inbox);
    Name **names = calloc(BUCKETS, sizeof *names);
    char *batch = malloc(BATCH_BYTES);
    if (!inbox || !names || !batch || pipe(inbox->bell) != 0) {
        free(batch);
        free(names);
        free(inbox);
        return NULL;
    }
    for (int end = 0; end < 2; end++) {
        fcntl(inbox->bell[end], F_SETFD, FD_CLOEXEC);
        fcntl(inbox->bell[end], F_SETFL, O_NONBLOCK);
    }
    pthread_mutex_init(&inbox->lock, NULL);
    inbox->names = names;
    inbox->batch = batch;
    return inbox;
}

int inbox_deliver(Inbox *inbox, const char *id, const char *channel, const char *json) {
    size_t channel_size = strlen(channel) + 1, json_size = strnlen(json, MESSAGE_LIMIT + 1) + 1;
    if (json_size - 1 > MESSAGE_LIMIT) return GANYMEDE_TOO_LARGE;

    /* Copied outside the lock, so that a large message holds up no other thread. */
    Entry *entry = malloc(sizeof *entry + channel_size + json_size);
    if (!entry) return GANYMEDE_QUEUE_FULL;
    entry->next = NULL;
    entry->size = channel_size + json_size;
    memcpy(entry->bytes, channel, channel_size);
    memcpy(entry->bytes + channel_size, json, json_size);

    int result = GANYMEDE_QUEUED;
    pthread_mutex_lock(&inbox->lock);
    Run *run = find(inbox, id);
    if (!run) {
        result = GANYMEDE_NOT_RUNNING;
    } else if (run->first && run->bytes + entry->size > QUEUE_LIMIT) {
        result = GANYMEDE_QUEUE_FULL;
    } else {
        if (run->first) {
            run->last->next = entry;
        } else {
            run->first = entry;
            mark_ready(inbox, run);
        }
        run->last = entry;
        run->bytes += entry->size;
    }
    pthread_mutex_unlock(&inbox->lock);
    if (result != GANYMEDE_QUEUED) free(entry);
    return result;
}

void inbox_ended(Inbox *inbox, const char *id, int lost) {
    pthread_mutex_lock(&inbox->lock);
    Run *run = find(inbox, id);
    if (run) {
        run->ending = lost ? "lost\0" : "exited\0";
        remove_names(inbox, run);
        mark_ready(inbox, run);
    }
    pthread_mutex_unlock(&inbox->lock);
}

/* The inbox itself is never freed: a host may deliver to it at any later time. */
void inbox_shut(Inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    if (inbox->names) {
        free(inbox->batch);
        free(inbox->names);
        inbox->names = NULL;
        close(inbox->bell[0]);
        close(inbox->bell[1]);
    }
    pthread_mutex_unlock(&inbox->lock);
}

int inbox_bell(Inbox *inbox) { return inbox->bell[0]; }

Run *inbox_next_ready(Inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    Run *run = inbox->first_ready;
    if (run) unmark_ready(inbox, run);
    pthread_mutex_unlock(&inbox->lock);
    return run;
}

Run *inbox_open(Inbox *inbox, const char *kernel_id, const char *run_id) {
    Run *run = calloc(1, sizeof *run);
    if (!run) return NULL;
    run->by_kernel_id = (Name){.id = strdup(kernel_id), .run = run};
    run->by_run_id = (Name){.id = strdup(run_id), .run = run};
    if (!run->by_kernel_id.id || !run->by_run_id.id) {
        free_run(run);
        return NULL;
    }
    pthread_mutex_lock(&inbox->lock);
    add_name(inbox, &run->by_kernel_id);
    add_name(inbox, &run->by_run_id);
    pthread_mutex_unlock(&inbox->lock);
    return run;
}

int inbox_is_live(Inbox *inbox, Run *run) {
    pthread_mutex_lock(&inbox->lock);
    int is_live = !run->ending;
    pthread_mutex_unlock(&inbox->lock);
    return is_live;
}

int inbox_close(Inbox *inbox, Run *run) {
    pthread_mutex_lock(&inbox->lock);
    int was_live = !run->ending;
    if (was_live) remove_names(inbox, run);
    if (run->is_ready) unmark_ready(inbox, run);
    pthread_mutex_unlock(&inbox->lock);
    free_run(run);
    return was_live;
}

/* Copies a chain into the batch buffer and frees it. */
static void join(Entry *chain, char *batch) {
    for (Entry *entry = chain; entry; entry = entry->next) {
        memcpy(batch, entry->bytes, entry->size);
        batch += entry->size;
    }
    free_entries(chain);
}

size_t inbox_take(Inbox *inbox, Run *run, size_t most, const char **entries) {
    pthread_mutex_lock(&inbox->lock);
    Entry *chain = run->first, *last = chain;
    const char *ending = run->ending;
    size_t size = 0;
    if (chain) {
        for (size = chain->size; --most && last->next && size + last->next->size <= BATCH_BYTES;) {
            last = last->next;
            size += last->size;
        }
        run->first = last->next;
        run->bytes -= size;
        last->next = NULL;
    }
    pthread_mutex_unlock(&inbox->lock);

    if (!chain) {
        *entries = ending;
        return ending ? strlen(ending) + 2 : 0;
    }
    if (chain->next) {
        join(chain, inbox->batch);
        *entries = inbox->batch;
    } else {
        inbox->taken = chain;
        *entries = chain->bytes;
    }
    return size;
}

void inbox_discard_taken(Inbox *inbox) {
    free_entries(inbox->taken);
    inbox->taken = NULL;
}
