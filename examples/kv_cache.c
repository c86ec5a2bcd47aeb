/*
 * A decode process gets scattered blocks of a KV cache from a prefill process. Run it with:
 * kv_cache
 *
 * A pipe stands in for whatever carries requests between the two.
 */
#include <byway/byway.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCKS 64
#define BLOCK_BYTES 4096
#define USED 3

static char cache[BLOCKS][BLOCK_BYTES];

/* What decode must be told. The address and the key are secrets. */
struct request {
    byway_address address;
    byway_key key;
    uint32_t blocks[USED];
};

static void check(byway_status status)
{
    if (status != BYWAY_OK) {
        fprintf(stderr, "kv_cache: %s\n", byway_last_error());
        exit(EXIT_FAILURE);
    }
}

static byway_agent *start(const char *name, unsigned rights, byway_region **region)
{
    byway_agent_options options = BYWAY_AGENT_OPTIONS_INIT;
    byway_agent *agent;
    options.name = name;
    check(byway_agent_create(&options, &agent));
    check(byway_region_register(agent, cache, sizeof cache, rights, region));
    return agent;
}

static int prefill(int to_decode)
{
    byway_region *region;
    byway_agent *agent = start("prefill", BYWAY_READ, &region);
    struct request request = {.blocks = {41, 7, 19}};
    for (int i = 0; i < USED; i++)
        snprintf(cache[request.blocks[i]], BLOCK_BYTES, "part %d of the prompt", i);
    check(byway_agent_address(agent, &request.address));
    check(byway_region_key(region, &request.key));
    if (write(to_decode, &request, sizeof request) != sizeof request)
        return EXIT_FAILURE;

    /* The get needs no call here. Its notification says that the blocks have been read. */
    byway_notification *note;
    check(byway_notification_take(agent, 60, &note));
    if (note)
        printf("prefill: %s has read %.*s, so its blocks are free\n", note->sender,
               (int)note->bytes, (const char *)note->data);
    int result = note ? EXIT_SUCCESS : EXIT_FAILURE;
    byway_notification_free(note);
    check(byway_agent_destroy(agent));
    return result;
}

/* A table is prepared once, and each transfer then names its blocks by number. */
static byway_table *blocks_of(byway_region *region)
{
    byway_piece pieces[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++)
        pieces[i] = (byway_piece){region, i * BLOCK_BYTES, BLOCK_BYTES};
    byway_table *table;
    check(byway_table_create(pieces, BLOCKS, &table));
    return table;
}

static int decode(int from_prefill)
{
    struct request request;
    if (read(from_prefill, &request, sizeof request) != sizeof request)
        return EXIT_FAILURE;
    byway_region *own, *theirs;
    byway_agent *agent = start("decode", 0, &own);
    byway_peer *peer;
    check(byway_peer_connect(agent, &request.address, &peer));
    check(byway_region_import(peer, &request.key, &theirs));

    const uint32_t free_blocks[USED] = {2, 30, 11};
    byway_list local = {.table = blocks_of(own), .indices = free_blocks};
    byway_list remote = {.table = blocks_of(theirs), .indices = request.blocks};
    byway_transfer_options options = BYWAY_TRANSFER_OPTIONS_INIT;
    options.timeout = 30;
    options.notification = "request 1";
    options.notification_bytes = 9;

    /* After any outcome but BYWAY_ERR_LENT, nothing more is written to the blocks. */
    byway_transfer *transfer;
    check(byway_get(peer, &local, &remote, USED, &options, &transfer));
    check(byway_transfer_wait(transfer));
    check(byway_transfer_free(transfer));
    for (int i = 0; i < USED; i++)
        printf("decode: block %u has \"%s\"\n", free_blocks[i], cache[free_blocks[i]]);

    byway_table_destroy(local.table);
    byway_table_destroy(remote.table);
    check(byway_agent_destroy(agent));
    return EXIT_SUCCESS;
}

int main(void)
{
    int ends[2], status;
    pid_t child = pipe(ends) ? -1 : fork();
    if (child < 0)
        return EXIT_FAILURE;
    if (child == 0)
        return prefill(ends[1]);
    close(ends[1]);
    int result = decode(ends[0]);
    return wait(&status) == child && status == 0 ? result : EXIT_FAILURE;
}
