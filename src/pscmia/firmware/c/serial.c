#include "serial.h"

#include "board.h"

static uint8_t crc8(const uint8_t *bytes, uint8_t count)
{
    uint8_t crc = 0;
    while (count--) {
        crc ^= *bytes++;
        for (uint8_t bit = 0; bit < 8; bit++)
            crc = crc & 0x80 ? crc << 1 ^ 0x4d : crc << 1;
    }
    return crc;
}

enum status serial_receive(struct packet *packet)
{
    uint8_t *bytes = (uint8_t *)packet, count = 0, byte, to_next_zero;
    while (!(to_next_zero = board_receive())) {
    }
    while ((byte = board_receive())) {
        if (!--to_next_zero) {
            to_next_zero = byte;
            byte = 0;
        }
        if (count < sizeof *packet)
            bytes[count] = byte;
        if (count <= sizeof *packet)
            count++;
    }
    if (to_next_zero != 1)
        return BAD_FRAME;
    if (count > sizeof *packet || count != packet->length + 4)
        return BAD_LENGTH;
    return crc8(bytes, count) ? BAD_CRC : OK;
}

void serial_send(uint8_t command, const uint8_t *data, uint8_t length)
{
    uint8_t frame[MAX_DATA_BYTES + 5], end = length + 4;
    frame[0] = 0;
    frame[1] = command;
    frame[2] = length;
    for (uint8_t i = 0; i < length; i++)
        frame[3 + i] = data[i];
    frame[end - 1] = crc8(frame + 1, length + 2);
    frame[end] = 0;
    for (uint8_t i = 0; i < end; i++) {
        /* Each zero is sent as the distance to the next. */
        uint8_t byte = frame[i];
        if (!byte)
            while (frame[i + ++byte]) {
            }
        board_send(byte);
    }
    board_send(0);
}
