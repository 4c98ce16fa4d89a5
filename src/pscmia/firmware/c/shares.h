/* Gates on random shares.
 *
 * Dense layers work on two shares that add up to the value, modulo 2^32. For all else, 32 values at
 * a time become 32 planes: plane i holds bit i of each, in three shares that XOR to it. Two shares
 * that follow each other through a register or a bus then still show nothing. */
#pragma once

#include "hardening.h"

#define LANES 32
#define SIGN 31

#ifdef __AVR__
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 3")
#endif
#define FOR_EACH_SHARE(k) UNROLLED for (uint8_t k = 0; k < 3; k++)
#define SEPARATE __attribute__((noinline))

struct shared {
    uint32_t share[3];
};

/* Between kernels, value j of a block is word[j].share[0] + word[j].share[1]. */
struct block {
    struct shared word[LANES];
};

static const struct shared nothing = {{0, 0, 0}};

/* A result may be one of the operands. */
KERNEL void copy(struct shared *result, const struct shared *a);
KERNEL void differ(struct shared *result, const struct shared *a, const struct shared *b);
KERNEL void both(struct shared *result, const struct shared *a, const struct shared *b);
KERNEL void either(struct shared *result, const struct shared *a, const struct shared *b);

static inline void invert(struct shared *a)
{
    a->share[0] = ~a->share[0];
}

/* `kept` becomes `other` in the lanes of `condition`. */
KERNEL void replace(struct shared *kept, const struct shared *other, const struct shared *condition);

/* `carry` becomes the majority of the three. */
KERNEL void carry_on(struct shared *carry, const struct shared *a, const struct shared *b);

/* One step of an addition: `sum` gets the lowest bit of the three, and `carry` the other. */
KERNEL void add_bits(struct shared *sum, struct shared *carry, const struct shared *a,
                     const struct shared *b);

/* Lane j takes the content of lane j + by, around the end. */
KERNEL void turn_lanes(struct shared *result, const struct shared *a, uint8_t by);

KERNEL void split(struct shared *result, uint32_t value);
KERNEL uint32_t joined(const struct shared *a);

/* From sums of two shares to planes, and back. */
KERNEL void to_planes(struct block *block);
KERNEL void to_sums(struct block *block);

static inline unsigned blocks_for(unsigned count)
{
    return (count + LANES - 1) / LANES;
}

static inline uint32_t *share_of(struct block *blocks, unsigned index, uint8_t k)
{
    return &blocks[index / LANES].word[index % LANES].share[k];
}
