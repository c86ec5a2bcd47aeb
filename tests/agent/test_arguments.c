/* A bad call says what is wrong, and changes nothing. It needs two simulated GPUs. NULL handles and
 * outputs are in tests/release. */
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/agent/trial.h"

#define REFUSED(call, text) CHECK_FAILS(call, BYWAY_ERR_ARGUMENT, text)
#define BYTES 4096

static byway_agent *made;

#define CREATE(...) \
    byway_agent_create(&(byway_agent_options){sizeof(byway_agent_options), __VA_ARGS__}, &made)

static void bad_agents(struct rank *rank)
{
    (void)rank;
    const int none = BYWAY_GPU_NONE;
    char name[BYWAY_NAME_MAX + 1] = {0};
    memset(name, 'n', BYWAY_NAME_MAX);
    REFUSED(byway_agent_create(&(byway_agent_options){0}, &made), "BYWAY_AGENT_OPTIONS_INIT");
    REFUSED(CREATE("", none), "`name` must have 1 to 127 bytes, not 0");
    REFUSED(CREATE(name, none), "`name` must have 1 to 127 bytes, not 128");
    REFUSED(CREATE(NULL, BYWAY_GPU_AUTO), "the index of a GPU");
    CHECK_FAILS(CREATE(NULL, 99), BYWAY_ERR_NO_DEVICE, "there is no GPU 99");
    CHECK_FAILS(CREATE(NULL, none, "/nonexistent.yaml"), BYWAY_ERR_CONFIG, "/nonexistent.yaml");
    REFUSED(CREATE(NULL, none, .timeouts.connect = -1), "`timeouts` is negative");
    REFUSED(CREATE(NULL, none, .timeouts.operation = NAN), "not a number");
    CHECK(!made);
}

static void expect_sender(byway_agent *agent, const char *name)
{
    byway_transfer_options options = notifying("", 0);
    byway_notification *notification;
    byway_transfer *transfer;
    byway_address address;
    byway_peer *peer;
    CHECK_OK(byway_agent_address(agent, &address));
    CHECK_OK(byway_peer_connect(agent, &address, &peer));
    CHECK_OK(byway_put(peer, NULL, NULL, 0, &options, &transfer));
    CHECK_OK(finish(transfer));
    CHECK_OK(byway_notification_take(agent, 0, &notification));
    CHECK_OK(byway_agent_destroy(agent));
    CHECK(notification && !strcmp(notification->sender, name));
    byway_notification_free(notification);
}

static void the_longest_name_and_the_default(struct rank *rank)
{
    char name[BYWAY_NAME_MAX] = {0};
    byway_agent *agent;
    memset(name, 'n', BYWAY_NAME_MAX - 1);
    expect_sender(agent_make(rank, name), name);
    CHECK(!gethostname(name, sizeof name));
    bw_text_append(name, sizeof name, ":%d", (int)getpid());
    CHECK_OK(byway_agent_create(NULL, &agent));
    expect_sender(agent, name);
}

static void bad_addresses(struct rank *rank)
{
    byway_agent *agent = agents[rank->rank];
    byway_address address = {{0}};
    byway_peer *peer = NULL;
    REFUSED(byway_peer_connect(agent, &address, &peer), "byway_agent_address()");
    memset(&address, 0xff, sizeof address);
    REFUSED(byway_peer_connect(agent, &address, &peer), "byway_agent_address()");
    memcpy(&address, rank->options.id, sizeof address);
    REFUSED(byway_peer_connect(agent, &address, &peer), "byway_agent_address()");
    CHECK(!peer);
    byway_reason reason = BYWAY_REASON_INIT;
    REFUSED(byway_peer_reason(peers[rank->rank], 99, &reason), "99 is not a byway_path");
    REFUSED(byway_peer_reason(peers[rank->rank], BYWAY_PATH_TCP, &(byway_reason){0}),
            "BYWAY_REASON_INIT");
}

static void bad_regions(struct rank *rank)
{
    byway_agent *agent = agents[rank->rank];
    byway_region *region = NULL;
    char *pages =
        mmap(NULL, 2 * BW_MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && !munmap(pages + BW_MIB / 2, BW_MIB / 2));
    REFUSED(byway_region_register(agent, pages, 2 * BW_MIB, 0, &region), "are not all mapped");
    REFUSED(byway_region_register(agent, NULL, 1, 0, &region), "the buffer is NULL");
    REFUSED(byway_region_register(agent, pages, 0, 0, &region), "the size is 0");
    REFUSED(byway_region_register(agent, pages, SIZE_MAX, 0, &region), "too large");
    REFUSED(byway_region_register(agent, (void *)UINTPTR_MAX, 2, 0, &region), "too large");
    REFUSED(byway_region_register(agent, pages, 1, 4, &region), "only BYWAY_READ and BYWAY_WRITE");

    struct area area = area_make(rank, DEVICE, BYTES, 0);
    char *device = area.buffer.data;
    REFUSED(byway_region_register(agent, device, BW_GIB, 0, &region), "past the end of their GPU");
    for (int gpu = BYWAY_GPU_NONE; gpu <= 1; gpu += 2) {
        CHECK_OK(CREATE(NULL, gpu));
        REFUSED(byway_region_register(made, device, BYTES, 0, &region),
                gpu == 1 ? "is on GPU 0, but the agent uses GPU 1" : "the agent has no GPU");
        CHECK_OK(byway_agent_destroy(made));
    }
    CHECK(!region);

    REFUSED(byway_region_key(area.imported, &(byway_key){{0}}), "the region is imported");
    REFUSED(byway_region_withdraw(area.imported, 0), "the region is imported");
    REFUSED(byway_region_release(area.region), "call byway_region_withdraw()");
    REFUSED(byway_region_withdraw(area.region, -1), "`seconds` is negative");
    REFUSED(byway_region_withdraw(area.region, NAN), "not a number");
    byway_key key = key_of(area.region);
    CHECK_OK(byway_region_import(peers[rank->rank], &key, &region));
    area_free(&area);
}

/* It can be read, as a mapped file of weights is, but a write would crash the process. */
static void read_only_memory(struct rank *rank)
{
    struct trial trial = trial_make(rank, "d", "d", BYTES);
    struct area *local = &trial.areas[LOCAL][0];
    byway_region *own = local->region;
    byway_region *region = NULL;
    void *page = mmap(NULL, BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *closed = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REFUSED(byway_region_register(agents[0], page, BYTES, BYWAY_WRITE, &region),
            "not all writable");
    REFUSED(byway_region_register(agents[0], closed, BYTES, 0, &region), "mapped and readable");
    CHECK_OK(byway_region_register(agents[0], page, BYTES, BYWAY_READ, &local->region));
    REFUSED(trial_try(&trial, GET, NULL), "the local list is read-only memory");
    trial_fill(&trial, REMOTE, 1);
    CHECK_OK(trial_try(&trial, PUT, NULL));
    char found[BYTES];
    buffer_read(&trial.areas[REMOTE][0].buffer, found, BYTES);
    CHECK(!memcmp(found, page, BYTES));
    local->region = own;
    trial_free(&trial);
}

/* The pieces of a region of this agent's own, or of another's, or imported from one of two peers.
 */
static struct {
    struct trial trial;
    byway_piece own, foreign, imported, other_peers;
} scene;

static void set_the_scene(struct rank *rank)
{
    scene.trial = trial_make(rank, "d", "d", BYTES);
    struct area *remote = &scene.trial.areas[REMOTE][0];
    byway_key key = key_of(remote->region);
    scene.own = (byway_piece){scene.trial.areas[LOCAL][0].region, 0, BYTES};
    scene.imported = (byway_piece){remote->imported, 0, BYTES};
    scene.foreign = scene.other_peers = scene.own;
    made = agent_make(rank, "other");
    CHECK_OK(byway_region_register(made, remote->buffer.data, BYTES, 0, &scene.foreign.region));
    CHECK_OK(byway_region_import(connect_to(rank, 0), &key, &scene.other_peers.region));
}

#define PAIR(first, second) ((byway_piece[]){first, second})

static void bad_tables(struct rank *rank)
{
    const char *mixed = "pieces 0 and 1 are not both";
    byway_table *table = NULL;
    byway_piece none = {0};
    byway_piece outside = {NULL, 1, BYTES};
    set_the_scene(rank);
    outside.region = scene.own.region;
    REFUSED(byway_table_create(&scene.own, 0, &table), "not 0");
    REFUSED(byway_table_create(&scene.own, (size_t)1 << 32, &table), "not 4294967296");
    REFUSED(byway_table_create(&none, 1, &table), "the region of piece 0 is NULL");
    REFUSED(byway_table_create(PAIR(scene.own, none), 2, &table), "the region of piece 1 is NULL");
    REFUSED(byway_table_create(PAIR(scene.own, scene.foreign), 2, &table), mixed);
    REFUSED(byway_table_create(PAIR(scene.own, scene.imported), 2, &table), mixed);
    REFUSED(byway_table_create(PAIR(scene.imported, scene.other_peers), 2, &table), mixed);
    REFUSED(byway_table_create(PAIR(scene.own, outside), 2, &table),
            "piece 1, of 4096 bytes at offset 1, runs past the end of its region of 4096 bytes");
    CHECK(!table);
    CHECK_OK(byway_agent_destroy(made));
}

static void refuse_post(const byway_list *local, const byway_list *remote, size_t count,
                        byway_transfer_options options, const char *text)
{
    byway_transfer *transfer = NULL;
    REFUSED(byway_put(peers[0], local, remote, count, &options, &transfer), text);
    REFUSED(byway_get(peers[0], local, remote, count, &options, &transfer), text);
    CHECK(!transfer);
}

#define LIST(...) (&(byway_list){__VA_ARGS__})

static void bad_lists(byway_table *own, byway_table *imported)
{
    const byway_transfer_options fine = notifying("refused", 0);
    const byway_list *local = LIST(&scene.own);
    const byway_list *remote = LIST(&scene.imported);
    const uint32_t indices[] = {0, 1, UINT32_MAX};
    byway_piece shorter = {scene.imported.region, 0, BYTES - 1};
    refuse_post(NULL, remote, 1, fine, "the local list is NULL");
    refuse_post(local, NULL, 1, fine, "the remote list is NULL");
    refuse_post(LIST(NULL), remote, 1, fine, "the local list needs either");
    refuse_post(local, LIST(&scene.imported, imported), 1, fine, "the remote list needs either");
    refuse_post(LIST(&scene.own, NULL, indices), remote, 1, fine, "the local list needs either");
    refuse_post(local, LIST(NULL, NULL, indices), 1, fine, "the remote list needs either");
    refuse_post(remote, remote, 1, fine, "the local list are not this agent's own");
    refuse_post(LIST(&scene.foreign), remote, 1, fine, "the local list are not this agent's own");
    refuse_post(LIST(NULL, imported), remote, 1, fine, "the local list are not this agent's own");
    refuse_post(local, local, 1, fine, "the remote list are not imported from this peer");
    refuse_post(local, LIST(&scene.other_peers), 1, fine, "are not imported from this peer");
    refuse_post(local, LIST(&(byway_piece){0}), 1, fine,
                "in the remote list, the region of piece 0 is NULL");
    refuse_post(local, LIST(&shorter), 1, fine,
                "piece 0 has 4096 bytes in the local list and 4095 in the remote one");
    refuse_post(LIST(PAIR(scene.own, scene.own)), LIST(PAIR(scene.imported, shorter)), 2, fine,
                "piece 1 has 4096 bytes in the local list and 4095 in the remote one");
    refuse_post(LIST(NULL, own), LIST(PAIR(scene.imported, scene.imported)), 2, fine,
                "the local list needs index 1, but its table has 1");
    refuse_post(local, LIST(NULL, imported, indices + 1), 1, fine, "the remote list needs index 1");
    refuse_post(LIST(NULL, own, indices + 2), remote, 1, fine, "needs index 4294967295");
    for (size_t at = 0; at < 200; at++) {
        uint32_t many[200] = {0};
        many[at] = 1;
        refuse_post(LIST(NULL, own, many), LIST(NULL, imported, many), 200, fine, "needs index 1");
    }
    refuse_post(local, remote, BYWAY_PIECES_MAX + 1, fine, "at most 1048576 pieces, not 1048577");
    refuse_post(local, remote, SIZE_MAX, fine, "at most 1048576 pieces");
}

static void bad_options(void)
{
    const size_t size = sizeof(byway_transfer_options);
    const struct {
        byway_transfer_options options;
        const char *text;
    } bad[] = {
        {{0}, "BYWAY_TRANSFER_OPTIONS_INIT"},
        {{size, -1}, "`timeout` is negative"},
        {{size, NAN}, "not a number"},
        {{size, 0, NULL, 1}, "`notification` is NULL, but has a size"},
        {{size, 0, "", BYWAY_NOTIFICATION_MAX + 1}, "at most 1048576 bytes, not 1048577"},
    };
    for (size_t i = 0; i < BW_COUNT(bad); i++)
        refuse_post(LIST(&scene.own), LIST(&scene.imported), 1, bad[i].options, bad[i].text);
    byway_notification *notification;
    REFUSED(byway_notification_take(agents[0], -1, &notification), "`seconds` is negative");
    REFUSED(byway_notification_take(agents[0], NAN, &notification), "not a number");
}

/* Nothing is written or notified, and no region is left in use. The longest timeout is no error. */
static void bad_posts(struct rank *rank)
{
    byway_transfer_options endless = notifying(NULL, INFINITY);
    byway_table *own;
    byway_table *imported;
    set_the_scene(rank);
    CHECK_OK(byway_table_create(&scene.own, 1, &own));
    CHECK_OK(byway_table_create(&scene.imported, 1, &imported));
    uint64_t seed = trial_begin(&scene.trial);
    bad_lists(own, imported);
    bad_options();
    trial_end(&scene.trial, PUT, seed, UNTOUCHED);
    CHECK_OK(trial_try(&scene.trial, PUT, &endless));
    trial_end(&scene.trial, PUT, seed, ARRIVED);
    expect_no_notification(rank);
    trial_free(&scene.trial);
    CHECK_OK(byway_agent_destroy(made));
    agent_end(rank);
    byway_table_destroy(own);
    byway_table_destroy(imported);
}

static void run_step(void **state)
{
    struct job *job = agents_join(&(struct job_options){1, .gpu = true});
    job_run(job, 0, *(step_fn **)*state);
    agents_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

#define STEP(name) ((struct CMUnitTest){#name, run_step, NULL, job_teardown, &(step_fn *){name}})

int main(void)
{
    const struct CMUnitTest tests[] = {
        STEP(bad_agents),       STEP(the_longest_name_and_the_default),
        STEP(bad_addresses),    STEP(bad_regions),
        STEP(bad_tables),       STEP(bad_posts),
        STEP(read_only_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
