/* What the firmware needs of a board. Each file in boards/ provides it. */
#pragma once

#include <stdint.h>

/* Switches to the external 7.37 MHz clock, and sets up the serial port and the trigger pin. */
void board_start(void);

/* 230,400 baud, 8 data bits, no parity, one stop bit. Both functions block. */
uint8_t board_receive(void);
void board_send(uint8_t byte);

void board_raise_trigger(void);
void board_lower_trigger(void);

/* Defines a symbol at which the emulator can stop. It costs no instruction. */
#define MARK(name) __asm__ volatile(".global " #name "\n" #name ":" ::: "memory")
