/* Masked gates, and the conversions between arithmetic and Boolean masking.
 *
 * Dense layers use two arithmetic shares, which add up to the value modulo 2^32. All else is
 * bitsliced: plane i holds bit i of 32 values, one per lane, as three Boolean shares. With three,
 * the transition between two shares in a register or on a bus still reveals nothing. */
#pragma once

#include "hardening.h"

#define LANES 32
#define SIGN 31 /* The plane of the sign bits. */

#ifdef __AVR__
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 3")
#endif
#define FOR_EACH_SHARE(k) UNROLLED for (uint8_t k = 0; k < 3; k++)

struct shared {
    uint32_t share[3];
};

/* 32 values. Between kernels, value j is word[j].share[0] + word[j].share[1]; after
 * arithmetic_to_boolean, word[i] is plane i. */
struct block {
    struct shared word[LANES];
};

static const struct shared masked_zero = {{0, 0, 0}};

/* A result may be one of the operands. */
KERNEL void masked_copy(struct shared *result, const struct shared *a);
KERNEL void masked_xor(struct shared *result, const struct shared *a, const struct shared *b);
KERNEL void masked_and(struct shared *result, const struct shared *a, const struct shared *b);
KERNEL void masked_or(struct shared *result, const struct shared *a, const struct shared *b);

static inline void masked_not(struct shared *a)
{
    a->share[0] = ~a->share[0];
}

/* `kept` becomes `other` in the lanes where `condition` is 1. */
KERNEL void masked_select(struct shared *kept, const struct shared *other,
                          const struct shared *condition);

/* `carry` becomes the carry out of a + b + carry, which is their majority. */
KERNEL void masked_majority(struct shared *carry, const struct shared *a, const struct shared *b);

/* `sum` becomes the low bit of a + b + carry, and `carry` the high bit. */
KERNEL void masked_full_adder(struct shared *sum, struct shared *carry, const struct shared *a,
                              const struct shared *b);

/* Lane j of the result is lane (j + by) % LANES of `a`. */
KERNEL void rotate_lanes(struct shared *result, const struct shared *a, uint8_t by);

/* Split a plain word into three fresh Boolean shares, and recombine them. */
KERNEL void mask_word(struct shared *result, uint32_t value);
KERNEL uint32_t unmask_word(const struct shared *a);

/* Convert a block in place from arithmetic shares to bit planes in Boolean shares, and back. */
KERNEL void arithmetic_to_boolean(struct block *block);
KERNEL void boolean_to_arithmetic(struct block *block);

static inline unsigned blocks_for(unsigned count)
{
    return (count + LANES - 1) / LANES;
}

static inline uint32_t *share_of(struct block *blocks, unsigned index, uint8_t k)
{
    return &blocks[index / LANES].word[index % LANES].share[k];
}
