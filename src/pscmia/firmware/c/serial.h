/* SimpleSerial 2.1: packets with a CRC-8, framed by COBS and ended by a zero. */
#pragma once

#include <stdint.h>

#define MAX_DATA_BYTES 66

enum status { OK, BAD_COMMAND, BAD_CRC, BAD_LENGTH = 4, BAD_FRAME };

struct packet {
    uint8_t command, option, length;
    uint8_t data[MAX_DATA_BYTES + 1]; /* The CRC follows the data. */
};

/* Waits for the next frame that is not empty. Every zero ends a frame, so errors do not persist. */
enum status serial_receive(struct packet *packet);

void serial_send(uint8_t command, const uint8_t *data, uint8_t length);
