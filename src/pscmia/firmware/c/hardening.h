/* What the kernels do against power analysis. Without it, each of these compiles to nothing.
 * config.h sets CONSTANT_TIME, SHUFFLE, DELAY, MASK and PAD to 0 or 1. */
#pragma once

#include <stdint.h>

#include "config.h"

#define IS_RANDOM (SHUFFLE || DELAY || MASK)
#define SEED_BYTES 16

/* A kernel's linkage. An export keeps them all to itself. */
#ifndef KERNEL
#define KERNEL
#endif

/* The compiler forgets what it knows of x, so it can neither branch on it nor reorder its terms. */
#ifdef __AVR__
#define OPAQUE(x)                                                                                  \
    do {                                                                                           \
        uint16_t low_half = (x), high_half = (uint32_t)(x) >> 16;                                  \
        __asm__("" : "+r"(low_half), "+r"(high_half));                                             \
        (x) = (uint32_t)high_half << 16 | low_half;                                                \
    } while (0)
#else
#define OPAQUE(x) __asm__("" : "+r"(x))
#endif

/* Stirs fresh bytes into the generator. */
KERNEL void seed_random(const uint8_t *bytes);
KERNEL uint32_t next_random(void);

KERNEL void draw_order(unsigned count);
KERNEL unsigned ordered(unsigned turn);
KERNEL void wait_a_while(void);

/* Waits until the inference has left the paper's window. It is no defence, and tests the audit. */
KERNEL void pad(void);

/* A loop over `count` neurons, classes or channels is: begin_turns(count), then for each turn,
 * take_turn(turn) gives the index to work on. Such loops do not nest. */
static inline void begin_turns(unsigned count)
{
    if (SHUFFLE)
        draw_order(count);
}

static inline unsigned take_turn(unsigned turn)
{
    if (DELAY)
        wait_a_while();
    return SHUFFLE ? ordered(turn) : turn;
}

/* All ones if x is negative, else zero. */
static inline int32_t if_negative(int32_t x)
{
    OPAQUE(x);
    x >>= 31;
    OPAQUE(x);
    return x;
}

/* The same for a < b, whatever their size. */
static inline int32_t if_below(int32_t a, int32_t b)
{
    int32_t difference = (uint32_t)a - b;
    return if_negative(difference ^ ((a ^ b) & (difference ^ a)));
}

static inline int32_t chosen(int32_t mask, int32_t if_set, int32_t otherwise)
{
    return otherwise ^ ((otherwise ^ if_set) & mask);
}

static inline int32_t larger(int32_t a, int32_t b)
{
    return CONSTANT_TIME ? chosen(if_below(b, a), a, b) : a > b ? a : b;
}

static inline int32_t smaller(int32_t a, int32_t b)
{
    return CONSTANT_TIME ? chosen(if_below(b, a), b, a) : a > b ? b : a;
}

/* Keeps the `largest` value so far, and its index. Of equals, the first wins in any order.
 * BitNetMCU's search branches on data. Without the empty statement, clang turns the branch into
 * conditional moves, and an audit would understate what such firmware leaks. */
#define CHALLENGE(largest, best, value, index)                                                     \
    if (CONSTANT_TIME) {                                                                           \
        int32_t wins = if_below(largest, value);                                                   \
        if (SHUFFLE)                                                                               \
            wins |= ~if_below(value, largest) & if_negative((int32_t)index - best);                \
        largest = chosen(wins, value, largest);                                                    \
        best = chosen(wins, index, best);                                                          \
    } else if (value > largest || (SHUFFLE && value == largest && index < best)) {                 \
        largest = value;                                                                           \
        best = index;                                                                              \
        __asm__ volatile("");                                                                      \
    }
