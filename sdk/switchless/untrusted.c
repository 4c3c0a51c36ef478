/* libsgx_uswitchless: the worker threads of both kinds, and queuing ECALLs. */
#define _GNU_SOURCE
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "motte_buffer.h"
#include "motte_switchless.h"
#include "queue.h"
#include "sgx_edger8r.h"

#define MAX_WORKERS 1024
#define SPINS_BEFORE_YIELDING 4096

struct ocall_table {
    size_t count;
    sgx_status_t (*bridges[])(void *ms);
};

/* What sleeping workers wait on. The enclave cannot reach it. */
struct bell {
    _Atomic uint32_t rings;
    _Atomic uint32_t sleepers;
};

/* The workers of one kind. */
struct crew {
    struct switchless *owner;
    sgx_uswitchless_worker_type_t type;
    struct queue *queue;
    struct bell *bell;
    _Atomic bool stopping;
    _Atomic uint64_t reported_misses;
    size_t size;
    pthread_t threads[MAX_WORKERS];
};

enum link { DETACHED, ATTACHING, ATTACHED, UNSUPPORTED };

struct switchless {
    sgx_enclave_id_t eid;
    sgx_uswitchless_config_t config;
    motte_buffer_t buffer;
    struct queues *queues;
    const struct ocall_table *_Atomic ocall_table;
    _Atomic enum link link;
    _Atomic uint32_t workers_inside;
    _Atomic sgx_status_t failure; /* Why a trusted worker could not go on. */
    struct bell ecall_bell;
    struct crew trusted, untrusted;
};

/* One for the process, since the bridge of an OCALL does not know which enclave made it. */
static struct bell ocall_bell;
static _Thread_local bool is_untrusted_worker;

static void ring(struct bell *bell)
{
    bell->rings++;
    if (bell->sleepers)
        syscall(SYS_futex, &bell->rings, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static void sleep_until_ring(struct bell *bell, uint32_t heard)
{
    bell->sleepers++;
    while (bell->rings == heard)
        syscall(SYS_futex, &bell->rings, FUTEX_WAIT_PRIVATE, heard, NULL);
    bell->sleepers--;
}

void motte_switchless_wake(void)
{
    if (!is_untrusted_worker)
        ring(&ocall_bell);
}

static void report(struct crew *crew, sgx_uswitchless_worker_event_t event)
{
    sgx_uswitchless_worker_callback_t callback = crew->owner->config.callback_func[event];
    sgx_uswitchless_worker_stats_t stats = {crew->queue->processed, crew->queue->missed};

    if (callback)
        callback(crew->type, event, &stats);
}

static void report_new_misses(struct crew *crew)
{
    uint64_t missed = crew->queue->missed;

    if (atomic_exchange(&crew->reported_misses, missed) != missed)
        report(crew, SGX_USWITCHLESS_WORKER_EVENT_MISS);
}

/* Declines what the runtime would refuse, so that the runtime gives the error. */
static uint32_t run_ocall(void *context, uint32_t function, void *ms)
{
    struct switchless *self = context;
    const struct ocall_table *table = self->ocall_table;
    size_t offset = (uintptr_t)ms - (uintptr_t)self->buffer.base;

    if (!table || function >= table->count)
        return CALL_DECLINED;
    if (ms && self->buffer.size && offset >= self->buffer.size)
        return CALL_DECLINED;
    return table->bridges[function](ms);
}

static void serve_ecalls(struct switchless *self)
{
    struct queue *queue = self->trusted.queue;

    self->workers_inside++;
    if (self->link == ATTACHED && self->failure == SGX_SUCCESS) {
        sgx_status_t status =
            sgx_ecall(self->eid, MOTTE_ECALL_SWITCHLESS, self->ocall_table, self->queues);

        if (status != SGX_SUCCESS && status != SGX_ERROR_OUT_OF_TCS) {
            self->failure = status;
            queue->stopping = 1;
        }
    }
    self->workers_inside--;
}

static void *work(void *context)
{
    struct crew *crew = context;

    is_untrusted_worker = crew->type == SGX_USWITCHLESS_WORKER_TYPE_UNTRUSTED;
    report(crew, SGX_USWITCHLESS_WORKER_EVENT_START);
    for (;;) {
        /* Read first: whoever has news for the worker rings afterwards. */
        uint32_t heard = crew->bell->rings;

        if (crew->stopping)
            break;
        if (is_untrusted_worker)
            queue_serve(crew->queue, run_ocall, crew->owner);
        else
            serve_ecalls(crew->owner);
        report_new_misses(crew);
        report(crew, SGX_USWITCHLESS_WORKER_EVENT_IDLE);
        crew->queue->sleeping_workers++;
        sleep_until_ring(crew->bell, heard);
        crew->queue->sleeping_workers--;
    }
    report(crew, SGX_USWITCHLESS_WORKER_EVENT_EXIT);
    return NULL;
}

static bool start_crew(struct switchless *self, sgx_uswitchless_worker_type_t type)
{
    const sgx_uswitchless_config_t *config = &self->config;
    bool is_trusted = type == SGX_USWITCHLESS_WORKER_TYPE_TRUSTED;
    struct crew *crew = is_trusted ? &self->trusted : &self->untrusted;
    struct queue *queue = is_trusted ? &self->queues->ecalls : &self->queues->ocalls;

    queue->words = config->switchless_calls_pool_size_qwords ?: SL_DEFUALT_MAX_TASKS_QWORDS;
    queue->retries_before_fallback = config->retries_before_fallback ?: SL_DEFAULT_FALLBACK_RETRIES;
    queue->retries_before_sleep = config->retries_before_sleep ?: SL_DEFAULT_SLEEP_RETRIES;
    crew->owner = self;
    crew->type = type;
    crew->queue = queue;
    crew->bell = is_trusted ? &self->ecall_bell : &ocall_bell;
    queue->workers = is_trusted ? config->num_tworkers : config->num_uworkers;
    for (; crew->size < (is_trusted ? config->num_tworkers : config->num_uworkers); crew->size++) {
        if (pthread_create(&crew->threads[crew->size], NULL, work, crew) != 0)
            return false;
    }
    return true;
}

static void stop_crew(struct crew *crew)
{
    if (crew->size == 0)
        return;
    crew->stopping = true;
    crew->queue->stopping = 1;
    ring(crew->bell);
    for (size_t i = 0; i < crew->size; i++)
        pthread_join(crew->threads[i], NULL);
}

/* Trusted workers go first, since their last calls may still make OCALLs. */
static void stop(void *state)
{
    struct switchless *self = state;

    stop_crew(&self->trusted);
    stop_crew(&self->untrusted);
}

static void destroy(void *state)
{
    struct switchless *self = state;

    /* A marshalling buffer goes with its enclave. */
    if (self->buffer.size == 0)
        free(self->queues);
    free(self);
}

static sgx_status_t create(sgx_enclave_id_t eid, const void *settings, void **state)
{
    const sgx_uswitchless_config_t *config = settings;

    if (!config || config->switchless_calls_pool_size_qwords > SL_MAX_TASKS_MAX_QWORDS ||
        config->num_tworkers > MAX_WORKERS || config->num_uworkers > MAX_WORKERS ||
        config->num_tworkers + config->num_uworkers == 0)
        return SGX_ERROR_INVALID_PARAMETER;

    struct switchless *self = calloc(1, sizeof *self);
    if (!self)
        return SGX_ERROR_OUT_OF_MEMORY;
    self->buffer = motte_buffer_of(eid);
    self->queues = self->buffer.size ? motte_buffer_alloc(eid, sizeof *self->queues)
                                     : malloc(sizeof *self->queues);
    if (!self->queues) {
        free(self);
        return SGX_ERROR_OUT_OF_MEMORY;
    }
    memset(self->queues, 0, sizeof *self->queues);
    self->eid = eid;
    self->config = *config;
    if (!start_crew(self, SGX_USWITCHLESS_WORKER_TYPE_UNTRUSTED) ||
        !start_crew(self, SGX_USWITCHLESS_WORKER_TYPE_TRUSTED)) {
        stop(self);
        destroy(self);
        return SGX_ERROR_OUT_OF_MEMORY;
    }
    *state = self;
    return SGX_SUCCESS;
}

/*
 * Shows the queues to the enclave. That takes the OCALL table, which only an ECALL brings. Nobody
 * waits for it, since the enclave's constructors run now and may lead to further ECALLs.
 */
static void attach(struct switchless *self, const void *ocall_table)
{
    enum link expected = DETACHED;

    if (self->link != DETACHED ||
        !atomic_compare_exchange_strong(&self->link, &expected, ATTACHING))
        return;
    self->ocall_table = ocall_table;
    switch (sgx_ecall(self->eid, MOTTE_ECALL_SWITCHLESS, ocall_table, self->queues)) {
    case SGX_SUCCESS:
        self->link = ATTACHED;
        ring(&ocall_bell);
        break;
    case SGX_ERROR_OUT_OF_TCS:
        self->link = DETACHED;
        break;
    default:
        self->link = UNSUPPORTED;
    }
}

/* After a crash the caller may leave only when no worker can touch its parameters any more. */
static uint32_t wait_for_worker(void *context, uint64_t round)
{
    struct switchless *self = context;

    if (self->failure != SGX_SUCCESS && self->workers_inside == 0)
        return self->failure;
    if (round < SPINS_BEFORE_YIELDING)
        __builtin_ia32_pause();
    else
        sched_yield();
    return CALL_RUNNING;
}

static int ecall(void *state, int switchless, int index, const void *ocall_table, void *ms,
                 sgx_status_t *status)
{
    struct switchless *self = state;
    struct crew *crew = &self->trusted;

    attach(self, ocall_table);
    if (!switchless || crew->size == 0 || self->link != ATTACHED)
        return 0;
    /* Always, since a worker that is just leaving the enclave would otherwise go to sleep. */
    ring(crew->bell);

    uint32_t outcome = queue_call(crew->queue, (uint32_t)index, ms, wait_for_worker, self);
    if (outcome == CALL_DECLINED) {
        crew->queue->missed++;
        return 0;
    }
    *status = (sgx_status_t)outcome;
    return 1;
}

__attribute__((constructor(101))) static void install_hooks(void)
{
    static const motte_switchless_hooks_t hooks = {create, ecall, stop, destroy};

    motte_set_switchless_hooks(&hooks);
}
