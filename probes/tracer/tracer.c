/* Preloaded into every rank. It writes events to a ring in shared memory, which the agent drains.
 * It never waits for the agent, and sends no message of its own. calls.py adds the wrappers. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define LONG_NS 500000          /* The scheduler's counter is slow to read, so only after this, */
#define STALE_NS 10000000       /* or when the last reading is this old. */
#define POLL_GAP_NS 2000        /* Fruitless polls that are closer than this are one wait, */
#define POLL_LEAST_NS 20000     /* which gets an event if it lasts this long. */
#define POLL_SLACK 8            /* A wait may be interrupted for an eighth of its length. */
#define NAP_NS 50000            /* The shortest sleep, with Linux's usual timer slack. */
#define TURNS 16                /* Message counters for each peer and direction. */
#define BELLS 8                 /* For each time round the ring. */
#define BUCKETS 4096
#define FEW 32

/* Wrappers take every argument as a word, so that they can pass on another MPI's handles too. */
typedef intptr_t word;

/* The kinds and the event are as in analysis/events.py, and the ring as in agent/tracing.py. */
enum { CALL, SEND, RECV, ISEND, IRECV, SENT, RECEIVED, CANCELLED, PROBE,
       COLLECTIVE, ICOLLECTIVE, COLLECTED, BEGIN, END, GAP };
struct event {
  int64_t enter, leave;
  uint64_t comm, bytes, received;
  int32_t peer, tag;
  uint32_t request, turn, name, kind;
};
static struct ring {
  int64_t head, capacity, rank, size, epoch, dropped, began, last, mpi, starved, inside, name;
  int64_t starved_in_mpi, unused[3], tail, also_unused[15];
  struct event events[];
} *ring;

struct group { struct group *next; uint64_t hash, made; int size, ranks[]; };
struct comm { struct group *peers; uint64_t id; uint32_t turn, copies; int me, inter; };
struct call { int64_t enter, leave, starved; int name, polls, parts; };
struct pending {
  struct pending *next;
  word handle;
  struct event event;
  struct group *peers;
  int persistent, active;
};
struct batch { MPI_Request *requests, few[FEW]; MPI_Status *statuses, *own, few_statuses[FEW]; };

static int tracing, file, bell, keyval, poll_name;
static int64_t text_end, bell_at, poll_from, poll_slack, cpu_ns, lost_from, stat_time, stat_ns;
static uint32_t requests, (*turns)[2][TURNS];
static struct comm world;
static struct group *groups[BUCKETS];
static struct { struct pending *first, *last; } table[BUCKETS];
static struct pending *spare;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread __attribute__((tls_model("initial-exec"))) struct { int busy, first, stat; } self;

static int64_t clock_ns(clockid_t clock) {
  struct timespec t;
  clock_gettime(clock, &t);
  return t.tv_sec * 1000000000LL + t.tv_nsec;
}
#define now() clock_ns(CLOCK_MONOTONIC)

static uint64_t mix(uint64_t x) { x *= 0x9E3779B97F4A7C15u; return x ^ x >> 29; }

/* How long this thread has queued for a CPU since we last asked, or -1 if it is not worth asking
 * at the end of a call or of computing that began at `since`. */
static int64_t starved(int64_t since, int64_t time) {
  char text[80];
  ssize_t length;
  if (!self.first || (time - since < LONG_NS && time - stat_time < STALE_NS)) return -1;
  stat_time = time;
  if ((length = pread(self.stat, text, sizeof text - 1, 0)) <= 0) return -1;
  text[length] = 0;
  int64_t before = stat_ns;
  return (stat_ns = atoll(text + strcspn(text, " "))) - before;
}

/* Definitions follow the ring in its file, since they must not be dropped. */
static void define(const char *text) {
  ssize_t written = pwrite(file, text, strlen(text), text_end);
  text_end += written > 0 ? written : 0;
}

/* Wakes the agent. We hold the pipe's other end too, so this neither waits nor raises SIGPIPE. */
static void ring_bell(void) { ssize_t ignored = write(bell, "", 1); }

static void put(struct event event, int64_t enter, int64_t leave, int name) {
  int64_t head = ring->head, mask = ring->capacity - 1;
  if (head - __atomic_load_n(&ring->tail, __ATOMIC_ACQUIRE) >= mask) {
    ring->dropped++;
    lost_from = lost_from ? lost_from : enter;
    return;
  }
  if (lost_from) ring->events[head++ & mask] = (struct event){lost_from, enter, .kind = GAP};
  event.enter = enter, event.leave = leave, event.name = name, lost_from = 0;
  ring->events[head & mask] = event;
  __atomic_store_n(&ring->head, head + 1, __ATOMIC_RELEASE);
  if (head >= bell_at) bell_at = head + ring->capacity / BELLS, ring_bell();
}

static void part(struct call *call, struct event event) {
  call->parts++;
  put(event, call->enter, call->leave, call->name);
}

static void end_polling(void) {
  if (poll_from && ring->last - poll_from >= POLL_LEAST_NS)
    put((struct event){.kind = CALL}, poll_from, ring->last, poll_name);
  poll_from = 0;
}

static int begin(struct call *call, int name, int polls) {
  if (!tracing || self.busy) return 0;
  *call = (struct call){.enter = now(), .name = name, .polls = polls};
  self.busy = 1, ring->name = name, ring->inside = call->enter;
  call->starved = starved(ring->last, call->enter);
  return 1;
}

/* Whether a rank that polled in vain has done nothing since: it spun, slept or was interrupted. */
static int still_waiting(struct call *call) {
  int64_t gap = call->enter - ring->last, own = gap - (call->starved > 0 ? call->starved : 0);
  if (gap < POLL_GAP_NS) return 1;
  if (own >= NAP_NS) {
    int64_t before = cpu_ns;
    if ((cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID)) - before < own / 3) return 1;
  }
  poll_slack += own > POLL_GAP_NS ? own : POLL_GAP_NS;
  return poll_slack < (ring->last - poll_from) / POLL_SLACK;
}

/* Holds the lock until `finish`. The calls of several threads are cut so that none overlap. */
static void stop(struct call *call) {
  call->leave = now();
  int64_t queued = starved(call->enter, call->leave);
  if (queued >= 0) ring->starved_in_mpi += queued, call->leave = now();
  pthread_mutex_lock(&lock);
  if (call->enter < ring->last) call->enter = ring->last;
  if (call->leave < call->enter) call->leave = call->enter;
  int follows = call->polls && poll_from && still_waiting(call);
  ring->inside = 0;
  ring->mpi += call->leave - (follows ? ring->last : call->enter);
  if (call->starved > 0) *(follows ? &ring->starved_in_mpi : &ring->starved) += call->starved;
  if (follows) call->enter = poll_from, poll_from = 0;
  else poll_slack = 0;
  end_polling();
  ring->last = call->leave;
}

/* A receive that was too small has still taken its message. */
static int happened(int result) {
  if (result != MPI_SUCCESS) PMPI_Error_class(result, &result);
  return result == MPI_SUCCESS || result == MPI_ERR_TRUNCATE;
}

static void finish(struct call *call) {
  if (!call->parts && call->polls) poll_from = call->enter, poll_name = call->name;
  else if (!call->parts) part(call, (struct event){.kind = CALL});
  pthread_mutex_unlock(&lock);
  self.busy = 0;
}

/* Requests. Finished sends may all share one handle, so the table allows repeats. */
static struct pending *keep(word handle, struct event event, struct group *peers) {
  struct pending *new = spare ? spare : calloc(1, sizeof *new);
  int at = mix(handle) % BUCKETS;
  spare = new->next;
  *new = (struct pending){NULL, handle, event, peers, 0, 1};
  *(table[at].first ? &table[at].last->next : &table[at].first) = new;
  return table[at].last = new;
}

/* One that is taken out stays readable until the next `keep`. */
static struct pending *find(word handle, int freed) {
  int at = mix(handle) % BUCKETS;
  struct pending *before = NULL, *found = table[at].first;
  while (found && found->handle != handle) before = found, found = found->next;
  if (!found || (found->persistent && !freed)) return found;
  *(before ? &before->next : &table[at].first) = found->next;
  if (table[at].last == found) table[at].last = before;
  found->next = spare;
  return spare = found;
}

/* Communicators. Members agree on an id without talking: it is a hash of their ranks, and the
 * number of communicators that they have made of those ranks so far. */
static struct group *known(MPI_Group members) {
  MPI_Group all;
  int size;
  PMPI_Group_size(members, &size);
  struct group *group = calloc(1, sizeof *group + size * sizeof(int)), **slot;
  int *own = malloc(size * sizeof(int));
  for (int i = 0; i < size; i++) own[i] = i;
  PMPI_Comm_group(MPI_COMM_WORLD, &all);
  PMPI_Group_translate_ranks(members, group->size = size, own, all, group->ranks);
  PMPI_Group_free(&all), PMPI_Group_free(&members), free(own);
  for (int i = 0; i < size; i++) group->hash = mix(group->hash + group->ranks[i] + 1);
  group->hash >>= 24;
  for (slot = &groups[group->hash % BUCKETS]; *slot; slot = &(*slot)->next)
    if ((*slot)->hash == group->hash) return free(group), *slot;
  char *text = malloc(32 + 12 * size), *end = text;
  end += sprintf(end, "group %llu", (unsigned long long)group->hash);
  for (int i = 0; i < size && world.peers; i++) end += sprintf(end, " %d", group->ranks[i]);
  strcpy(end, "\n"), define(text), free(text);
  return *slot = group;
}

static void describe(struct comm *on, MPI_Comm comm, int made) {
  MPI_Group members;
  PMPI_Comm_rank(comm, &on->me), PMPI_Comm_test_inter(comm, &on->inter);
  PMPI_Comm_group(comm, &members);
  struct group *own = on->peers = known(members);
  on->id = own->hash << 24;
  if (on->inter) {
    PMPI_Comm_remote_group(comm, &members);
    on->id += (on->peers = known(members))->hash << 24;
  } else if (made) {
    on->id += ++own->made & 0xFFFFFF;
  }
}

static struct comm *about(MPI_Comm comm, int made) {
  struct comm *on;
  int found;
  if (comm == MPI_COMM_WORLD) return &world;
  PMPI_Comm_get_attr(comm, keyval, &on, &found);
  if (found) return on;
  describe(on = calloc(1, sizeof *on), comm, made);
  struct pending *copy = find(~(word)comm, 1);
  if (copy && !made) on->id |= copy->event.comm;
  PMPI_Comm_set_attr(comm, keyval, on);
  return on;
}

/* A copy is numbered by its original, since it may not be ready, or may have two groups. */
static void number_copy(struct comm *on, MPI_Comm copy) {
  find(~(word)copy, 1); /* An earlier one that was freed unused. */
  keep(~(word)copy, (struct event){.comm = mix(on->id + ++on->copies) & 0xFFFFFF}, NULL);
}

static int forget(MPI_Comm comm, int key, void *on, void *state) { return free(on), MPI_SUCCESS; }

static int in_world(struct group *peers, int rank) {
  return rank >= 0 && rank < peers->size && peers->ranks[rank] >= 0 ? peers->ranks[rank] : -1;
}

static uint64_t bytes(int64_t count, MPI_Datatype type) {
  MPI_Count size = 0;
  if (count) PMPI_Type_size_x(type, &size);
  return count * size;
}

/* Of ints or MPI_Counts. */
#define sum(counts, length) ({ \
  int64_t total = 0; \
  for (int k = 0; k < length; k++) total += counts[k]; \
  total; })

/* Messages. Both ends count them, so that they can be paired though events were dropped. */
static uint32_t *turn(struct event *event, int incoming) {
  return &turns[event->peer][incoming][mix(event->comm + event->tag) % TURNS];
}

static struct event message(int kind, struct comm *on, int peer, int tag, uint64_t size) {
  return (struct event){.kind = kind, .comm = on->id, .peer = in_world(on->peers, peer),
                        .tag = tag, .bytes = size};
}

static void post(struct call *call, struct event *event) {
  event->request = event->kind == SEND ? 0 : ++requests;
  if (event->kind != IRECV) event->turn = ++*turn(event, 0);
  part(call, *event);
}

static void start(struct call *call, int kind, MPI_Comm comm, int peer, int tag,
                         uint64_t size, MPI_Request *request, int persistent) {
  struct comm *on = about(comm, 0);
  struct event event = message(kind, on, peer, tag, size);
  if (event.peer < 0 && !(kind == IRECV && peer == MPI_ANY_SOURCE)) return;
  if (!persistent) post(call, &event);
  if (!request) return;
  struct pending *kept = keep((word)*request, event, on->peers);
  kept->persistent = persistent, kept->active = !persistent;
}

static void restart(struct call *call, MPI_Request request) {
  struct pending *kept = find((word)request, 0);
  if (kept) kept->active = 1, post(call, &kept->event);
}

static void arrive(struct call *call, int kind, struct event event, struct group *peers,
                          MPI_Status *status) {
  MPI_Count size;
  if ((event.peer = in_world(peers, status->MPI_SOURCE)) < 0) return;
  PMPI_Get_elements_x(status, MPI_BYTE, &size);
  event.kind = kind, event.tag = status->MPI_TAG, event.bytes = size;
  event.turn = kind == PROBE ? *turn(&event, 1) + 1 : ++*turn(&event, 1);
  part(call, event);
}

static void receive(struct call *call, int kind, MPI_Comm comm, MPI_Status *status,
                           MPI_Message *matched) {
  struct comm *on = about(comm, 0);
  struct event event = message(IRECV, on, status->MPI_SOURCE, status->MPI_TAG, 0);
  arrive(call, kind, event, on->peers, status);
  if (matched && event.peer >= 0) keep(~(word)*matched, event, on->peers);
}

static void receive_matched(struct call *call, MPI_Message matched, MPI_Status *status,
                            MPI_Request *request) {
  struct pending *kept = find(~(word)matched, 1);
  if (kept && status) arrive(call, RECV, kept->event, kept->peers, status);
  if (kept && request) post(call, &keep((word)*request, kept->event, kept->peers)->event);
}

static void complete(struct call *call, MPI_Request request, MPI_Status *status) {
  struct pending *kept = find((word)request, 0);
  int cancelled = 0;
  if (!kept || !kept->active) return;
  struct event event = kept->event;
  kept->active = 0;
  if (event.kind == IRECV) PMPI_Test_cancelled(status, &cancelled);
  if (event.kind == IRECV && !cancelled) return arrive(call, RECEIVED, event, kept->peers, status);
  event.kind = cancelled ? CANCELLED : event.kind == ISEND ? SENT : COLLECTED;
  part(call, event);
}

static void release(struct call *call, MPI_Request request) {
  struct pending *kept = find((word)request, 1);
  if (!kept || !kept->active || kept->event.kind != ISEND) return;
  kept->event.kind = SENT;
  part(call, kept->event);
}

/* MPI overwrites the handles of finished requests, and the caller may not want their statuses. */
static int copy(struct batch *batch, int count, MPI_Request *handles, word *statuses) {
  if (count < 0 || !handles) count = 0;
  batch->requests = count > FEW ? malloc(count * sizeof *handles) : batch->few;
  batch->own = count > FEW ? malloc(count * sizeof(MPI_Status)) : batch->few_statuses;
  for (int i = 0; i < count; i++) batch->requests[i] = handles[i];
  if (statuses && *statuses == (word)MPI_STATUSES_IGNORE) *statuses = (word)batch->own;
  return count;
}

static void collective(struct call *call, struct comm *on, int root, uint64_t sent,
                              uint64_t received, MPI_Request *request) {
  struct event event = message(request ? ICOLLECTIVE : COLLECTIVE, on, root, call->name, sent);
  event.received = received, event.turn = ++on->turn, event.request = request ? ++requests : 0;
  part(call, event);
  if (request) keep((word)*request, event, on->peers);
}

/* For nodescope.phase. With `since`, the region ends. Returns the time, or 0 if not tracing. */
int64_t nodescope_region(uint32_t id, const char *definition, int64_t since) {
  if (!tracing || !self.first || self.busy) return 0;
  pthread_mutex_lock(&lock);
  int64_t time = now();
  if (definition) define(definition);
  end_polling();
  put((struct event){.kind = since ? END : BEGIN, .bytes = since ? time - since : 0}, time, time, id);
  pthread_mutex_unlock(&lock);
  return time;
}

static void in_child(void) { tracing = 0; }

/* Whether the program's MPI has the handles that we were built for. */
static int is_ours(void) {
  Dl_info mpi;
  if (!dladdr(dlsym(RTLD_DEFAULT, "PMPI_Init"), &mpi)) return 0;
  void *library = dlopen(mpi.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  int open_mpi = library && dlsym(library, "ompi_mpi_comm_world");
#ifdef OPEN_MPI
  return open_mpi;
#else
  return !open_mpi;
#endif
}

static void attach(int64_t enter, int name) {
  char draft[300], path[300];
  MPI_Comm parent;
  int rank, size;
  char *folder = getenv("NODESCOPE_TRACED"), *events = getenv("NODESCOPE_TRACED_EVENTS");
  int64_t capacity = events ? atoll(events) : 0; /* A power of two. */
  if (ring || !folder || capacity < 2) return;
  if (!is_ours()) {
    snprintf(path, sizeof path, "%s/other-mpi", folder);
    return (void)close(open(path, O_CREAT | O_WRONLY, 0600));
  }
  PMPI_Comm_get_parent(&parent);
  if (parent != MPI_COMM_NULL) return; /* A spawned world would repeat our ranks' numbers. */
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank), PMPI_Comm_size(MPI_COMM_WORLD, &size);
  snprintf(path, sizeof path, "%s/bell", folder);
  if ((bell = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC)) < 0) return;
  snprintf(draft, sizeof draft, "%s/%d.%d", folder, rank, getpid());
  snprintf(path, sizeof path, "%s/%d.%d.ring", folder, rank, getpid());
  if ((file = open(draft, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600)) < 0) return;
  /* Reserved now, since touching a page that a full /dev/shm cannot give would kill the rank. */
  while (posix_fallocate(file, 0, text_end = sizeof *ring + capacity * sizeof(struct event)))
    if ((capacity /= 2) < 2) return (void)close(file);
  ring = mmap(NULL, text_end, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (ring == MAP_FAILED || !(turns = calloc(size, sizeof *turns))) return;
  flock(file, LOCK_EX); /* Tells the agent that we are alive. */
  pthread_atfork(NULL, NULL, in_child);
  PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &keyval, NULL);
  describe(&world, MPI_COMM_WORLD, 1);
  self.first = 1, self.stat = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
  ring->capacity = capacity, ring->rank = rank, ring->size = size;
  /* A time namespace shifts the monotonic clock, but not the real-time one. A pause between the
   * readings only makes this smaller. */
  for (int i = 0; i < 8; i++) {
    int64_t real = clock_ns(CLOCK_REALTIME), epoch = real - now();
    if (!i || epoch > ring->epoch) ring->epoch = epoch;
  }
  starved(0, ring->began = ring->last = now());
  tracing = !rename(draft, path);
  put((struct event){.kind = CALL}, enter, ring->began, name);
}
