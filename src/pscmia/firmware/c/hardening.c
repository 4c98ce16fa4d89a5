#include "hardening.h"

/* xoshiro128++, of Blackman and Vigna. */
KERNEL uint32_t random_state[4];

static uint16_t order[MAX_ITERATIONS];

static uint32_t rotate_left(uint32_t x, uint8_t left)
{
    return x << left | x >> (32 - left);
}

uint32_t next_random(void)
{
    uint32_t *s = random_state, result = rotate_left(s[0] + s[3], 7) + s[0], shifted = s[1] << 9;
    s[2] ^= s[0];
    s[3] ^= s[1];
    s[1] ^= s[2];
    s[0] ^= s[3];
    s[2] ^= shifted;
    s[3] = rotate_left(s[3], 11);
    return result;
}

void seed_random(const uint8_t *bytes)
{
    for (uint8_t i = 0; i < SEED_BYTES; i++)
        ((uint8_t *)random_state)[i] ^= bytes[i];
    random_state[0] |= 1; /* The generator never leaves the all-zero state. */
    for (uint8_t i = 0; i < 16; i++) /* A seed that differs in one bit now differs in all words. */
        next_random();
}

/* The inside-out Fisher-Yates shuffle, with a multiplication in place of a modulo. */
void shuffle_order(unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        unsigned other = (next_random() >> 16) * (uint32_t)(i + 1) >> 16;
        order[i] = order[other];
        order[other] = i;
    }
}

unsigned shuffled_index(unsigned iteration)
{
    return order[iteration];
}

void random_delay(void)
{
    for (uint8_t left = next_random() & 15; left; left--)
        __asm__ volatile("nop");
}

void pad(void)
{
    for (uint16_t left = 4000; left; left--)
        __asm__ volatile("nop");
}
