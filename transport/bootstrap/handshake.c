#include "transport/bootstrap/handshake.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

#include "base/status.h"

byway_status bw_crypto_start(void)
{
    return sodium_init() < 0 ? bw_fail(BYWAY_ERR_SYSTEM, "libsodium could not start") : BYWAY_OK;
}

struct bw_key bw_key_for(const struct bw_access *access, const struct bw_address_list *addresses)
{
    struct bw_key key;
    crypto_generichash(key.bytes, sizeof key.bytes, addresses->token,
                       access->resumes ? 0 : sizeof addresses->token, access->secret,
                       sizeof access->secret);
    return key;
}

struct bw_key bw_key_closed(const struct bw_address_list *addresses)
{
    struct bw_key key;
    crypto_generichash(key.bytes, sizeof key.bytes, addresses->token, BW_TOKEN_PREFIX, NULL, 0);
    return key;
}

/* The two ends sign different texts, so that neither's proof can be played back as the other's. */
static void sign(const struct bw_handshake *handshake, const struct bw_key *key, bool client,
                 unsigned char proof[BW_PROOF_BYTES])
{
    unsigned char text[1 + sizeof handshake->challenges] = {client ? 'v' : 'g'};
    memcpy(text + 1, handshake->challenges, sizeof handshake->challenges);
    crypto_auth_hmacsha256(proof, text, sizeof text, key->bytes);
}

bool bw_handshake_fits(const struct bw_handshake *handshake, const struct bw_key *key)
{
    unsigned char proof[BW_PROOF_BYTES];
    sign(handshake, key, !handshake->is_client, proof);
    return !crypto_verify_32(proof, handshake->heard + (handshake->is_client ? 0 : BW_PROOF_BYTES));
}

uint64_t bw_handshake_resumes(const struct bw_handshake *handshake)
{
    uint64_t name;
    memcpy(&name, handshake->challenges[1], sizeof name);
    return name;
}

/* A new socket always has room for these few bytes. */
static bool say(int fd, const void *bytes, size_t count)
{
    return send(fd, bytes, count, MSG_NOSIGNAL) == (ssize_t)count;
}

enum bw_handshake_state bw_handshake_start(struct bw_handshake *handshake,
                                           const struct bw_access *access,
                                           const struct bw_address_list *addresses, bool is_client,
                                           int fd)
{
    *handshake = (struct bw_handshake){.is_client = is_client};
    if (access->same_user_only && !bw_socket_same_user(fd))
        return BW_OTHER_USER;
    if (is_client) {
        handshake->key = bw_key_for(access, addresses);
        handshake->closed = bw_key_closed(addresses);
    }
    randombytes_buf(handshake->challenges[is_client], BW_PROOF_BYTES);
    if (is_client && access->resumes)
        memcpy(handshake->challenges[1], &access->resumes, sizeof access->resumes);
    return is_client || say(fd, handshake->challenges[0], BW_PROOF_BYTES) ? BW_UNPROVED
                                                                          : BW_HUNG_UP;
}

bool bw_handshake_reply(const struct bw_handshake *handshake, const struct bw_key *key, int fd)
{
    unsigned char reply[BW_PROOF_BYTES] = {0};
    if (key)
        sign(handshake, key, false, reply);
    return say(fd, reply, sizeof reply);
}

static enum bw_handshake_state answer_listener(struct bw_handshake *handshake, int fd)
{
    unsigned char answer[2 * BW_PROOF_BYTES];
    memcpy(handshake->challenges[0], handshake->heard, BW_PROOF_BYTES);
    memcpy(answer, handshake->challenges[1], BW_PROOF_BYTES);
    sign(handshake, &handshake->key, true, answer + BW_PROOF_BYTES);
    handshake->answered = true;
    handshake->got = 0;
    return say(fd, answer, sizeof answer) ? BW_UNPROVED : BW_HUNG_UP;
}

enum bw_handshake_state bw_handshake_continue(struct bw_handshake *handshake, int fd)
{
    size_t due = handshake->is_client ? BW_PROOF_BYTES : 2 * BW_PROOF_BYTES;
    ssize_t more = bw_socket_receive_bytes(
        fd, (struct iovec){handshake->heard + handshake->got, due - handshake->got});
    if (more <= 0)
        return more < 0 && (errno == EAGAIN || errno == EINTR) ? BW_UNPROVED : BW_HUNG_UP;
    handshake->got += more;
    if (handshake->got < due)
        return BW_UNPROVED;
    if (!handshake->is_client) {
        memcpy(handshake->challenges[1], handshake->heard, BW_PROOF_BYTES);
        return BW_ANSWERED;
    }
    if (!handshake->answered)
        return answer_listener(handshake, fd);
    if (bw_handshake_fits(handshake, &handshake->key))
        return BW_MEMBER;
    return bw_handshake_fits(handshake, &handshake->closed) ? BW_CLOSED : BW_STRANGER;
}
