/*
 * What comes before a group exists. The first byte chooses a reader: of an id, of either side of
 * the handshake, or of framed messages. The second is how many bytes arrive at a time.
 */
#include <string.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "transport/bootstrap/card.h"
#include "transport/bootstrap/door.h"
#include "transport/bootstrap/id.h"

static void use_place(const struct bw_place *place)
{
    char text[BW_ENDPOINT_TEXT];
    struct bw_address address;
    REQUIRE(place->count <= BW_ENDPOINTS);
    bw_place_is_local(place);
    bw_place_local(place, NULL, &address);
    for (unsigned i = 0; i < place->count; i++) {
        bw_endpoint_text(&place->endpoints[i], text);
        bw_endpoint_address(&place->endpoints[i]);
        bw_endpoint_same_host(&place->endpoints[i], &place->endpoints[0]);
    }
}

static void read_id(struct input input)
{
    byway_id id;
    struct bw_invitation first, second;
    fuzz_take(&input, &id, sizeof id);
    if (bw_id_read(&id, &first) != BYWAY_OK)
        return;
    use_place(&first.place);
    bw_id_write(&first, &id);
    REQUIRE(bw_id_read(&id, &second) == BYWAY_OK && second.place.count == first.place.count);
}

static bool feed(int fd, struct input *input, size_t piece)
{
    uint8_t bytes[256];
    piece = bw_min(piece, input->left);
    fuzz_take(input, bytes, piece);
    return piece && write(fd, bytes, piece) == (ssize_t)piece;
}

/* The input does not know the challenge, so it must never be let in. */
static void shake_hands(const int sockets[2], bool visits, struct input input, size_t piece)
{
    struct bw_handshake handshake;
    enum bw_standing standing = bw_handshake_start(&handshake, &(struct bw_access){0},
                                                   &(struct bw_place){0}, visits, sockets[0]);
    while (standing == BW_UNPROVED && feed(sockets[1], &input, piece))
        for (int turn = 0; turn < 2 && standing == BW_UNPROVED; turn++)
            standing = bw_handshake_continue(&handshake, sockets[0]);
    struct bw_key key = bw_key_for(&(struct bw_access){0}, &(struct bw_place){0});
    REQUIRE(standing != BW_MEMBER && standing != BW_CLOSED);
    REQUIRE(standing != BW_ANSWERED || !bw_handshake_fits(&handshake, &key));
}

static void open_message(const struct bw_message *message)
{
    struct bw_card card;
    struct bw_post post;
    if (bw_message_open(message, BW_STEP_CARD, &card, sizeof card) == BYWAY_OK) {
        struct bw_end_facts facts;
        bw_card_seal(&card);
        bw_card_facts(&card, &facts);
        use_place(&card.place);
        REQUIRE(strlen(card.gpu.name) < sizeof card.gpu.name && card.solitary <= 1);
    } else if (bw_message_open(message, BW_STEP_POST, &post, sizeof post) == BYWAY_OK) {
        byway_status_string(bw_notice_raise(&post.failure));
        bw_place_seal(&post.place);
        use_place(&post.place);
    }
}

static void read_messages(const int sockets[2], struct input input, size_t piece)
{
    struct bw_wire wire = BW_WIRE(sockets[0]);
    byway_status status = BYWAY_ERR_TIMEOUT;
    while (status == BYWAY_ERR_TIMEOUT && feed(sockets[1], &input, piece)) {
        struct bw_message *message;
        while ((status = bw_wire_receive(&wire, 0, &message)) == BYWAY_OK) {
            open_message(message);
            bw_message_free(message);
        }
    }
    bw_message_free(wire.partial);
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
