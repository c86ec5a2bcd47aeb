/*
 * What comes before a group exists. The first byte chooses a reader: of an id, of either side of
 * the handshake, or of framed messages. The second is how many bytes arrive at a time.
 */
#include <string.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "transport/bootstrap/id.h"
#include "transport/bootstrap/listener.h"
#include "transport/bootstrap/peer_info.h"

static void use_addresses(const struct bw_address_list *addresses)
{
    char text[BW_IP_ENDPOINT_TEXT];
    struct bw_address address;
    REQUIRE(addresses->count <= BW_IP_ENDPOINTS);
    bw_address_list_is_local(addresses);
    bw_address_list_local(addresses, NULL, &address);
    for (unsigned i = 0; i < addresses->count; i++) {
        bw_ip_endpoint_text(&addresses->endpoints[i], text);
        bw_ip_endpoint_address(&addresses->endpoints[i]);
        bw_ip_endpoint_same_host(&addresses->endpoints[i], &addresses->endpoints[0]);
    }
}

static void read_id(struct input input)
{
    byway_id id;
    struct bw_id_contents first, second;
    fuzz_take(&input, &id, sizeof id);
    if (bw_id_read(&id, &first) != BYWAY_OK)
        return;
    use_addresses(&first.addresses);
    bw_id_write(&first, &id);
    REQUIRE(bw_id_read(&id, &second) == BYWAY_OK &&
            second.addresses.count == first.addresses.count);
}

static bool feed(int fd, struct input *input, size_t piece)
{
    uint8_t bytes[256];
    piece = bw_min(piece, input->left);
    fuzz_take(input, bytes, piece);
    return piece && write(fd, bytes, piece) == (ssize_t)piece;
}

/* The input does not know the challenge, so it must never be let in. */
static void shake_hands(const int sockets[2], bool is_client, struct input input, size_t piece)
{
    struct bw_handshake handshake;
    enum bw_handshake_state state = bw_handshake_start(
        &handshake, &(struct bw_access){0}, &(struct bw_address_list){0}, is_client, sockets[0]);
    while (state == BW_UNPROVED && feed(sockets[1], &input, piece))
        for (int turn = 0; turn < 2 && state == BW_UNPROVED; turn++)
            state = bw_handshake_continue(&handshake, sockets[0]);
    struct bw_key key = bw_key_for(&(struct bw_access){0}, &(struct bw_address_list){0});
    REQUIRE(state != BW_MEMBER && state != BW_CLOSED);
    REQUIRE(state != BW_ANSWERED || !bw_handshake_fits(&handshake, &key));
}

static void open_message(const struct bw_message *message)
{
    struct bw_peer_info info;
    struct bw_announcement announcement;
    if (bw_message_open(message, BW_STEP_PEER_INFO, &info, sizeof info) == BYWAY_OK) {
        struct bw_end_facts facts;
        bw_peer_info_sanitize(&info);
        bw_peer_info_facts(&info, &facts);
        use_addresses(&info.addresses);
        REQUIRE(strlen(info.gpu.name) < sizeof info.gpu.name && info.solitary <= 1);
    } else if (bw_message_open(message, BW_STEP_ANNOUNCE, &announcement, sizeof announcement) ==
               BYWAY_OK) {
        byway_status_string(bw_notice_raise(&announcement.failure));
        bw_address_list_sanitize(&announcement.addresses);
        use_addresses(&announcement.addresses);
    }
}

static void read_messages(const int sockets[2], struct input input, size_t piece)
{
    struct bw_control_socket sock = BW_CONTROL_SOCKET(sockets[0]);
    byway_status status = BYWAY_ERR_TIMEOUT;
    while (status == BYWAY_ERR_TIMEOUT && feed(sockets[1], &input, piece)) {
        struct bw_message *message;
        while ((status = bw_control_socket_receive(&sock, 0, &message)) == BYWAY_OK) {
            open_message(message);
            bw_message_free(message);
        }
    }
    bw_message_free(sock.partial);
}

void fuzz_wire(struct input input)
{
    uint8_t choice[2];
    int sockets[2];
    fuzz_take(&input, choice, sizeof choice);
    REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets));
    if (choice[0] == 'i')
        read_id(input);
    else if (choice[0] == 'v' || choice[0] == 'l')
        shake_hands(sockets, choice[0] == 'v', input, choice[1] + 1);
    else
        read_messages(sockets, input, choice[1] + 1);
    close(sockets[0]);
    close(sockets[1]);
}
