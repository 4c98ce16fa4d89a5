/* A board with no peripherals, whose host asks for one inference after another. */
#include "board.h"

static const uint8_t run_packet[] = {2, 'x', 1, 2, 0x5d, 0};
static uint8_t next;
volatile uint8_t line, trigger;

void board_start(void)
{
}

uint8_t board_receive(void)
{
    next = next == sizeof run_packet ? 0 : next;
    return run_packet[next++];
}

void board_send(uint8_t byte)
{
    line = byte;
}

void board_raise_trigger(void)
{
    trigger = 1;
}

void board_lower_trigger(void)
{
    trigger = 0;
}
