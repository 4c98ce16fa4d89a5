/* Kernels that hold activations, logits and the label as random shares.
 *
 * Dense layers work on two shares that add up to the value, modulo 2^32. For all else, 32 values at
 * a time become 32 planes: plane i holds bit i of each, in three shares that XOR to it. Two shares
 * that follow each other through a register or a bus then still show nothing. */
#pragma once

#include "kernels.h"

#define LANES 32

struct shared {
    uint32_t share[3];
};

/* Between kernels, value j of a block is word[j].share[0] + word[j].share[1]. */
struct block {
    struct shared word[LANES];
};

/* A dense layer on the model's input, which is no secret. `weights` are as for dense_levels, or
 * plain if `bits` is 8. Each sum starts from a random number. */
KERNEL void masked_first_dense(const int8_t *input, const FLASH int8_t *weights, unsigned inputs,
                               unsigned outputs, struct block *sums, uint8_t bits);

KERNEL void masked_dense(const struct block *input, const FLASH int8_t *weights, unsigned inputs,
                         unsigned outputs, struct block *sums, uint8_t bits);

KERNEL void mask_values(const int32_t *values, unsigned count, struct block *blocks);

/* What relu_rescale does to its sums, in place. */
KERNEL void masked_rescale(struct block *blocks, unsigned count);

/* Bit b of the first largest value's index is the lowest bit of label[b], for each of `bits`. The
 * values are lost. */
KERNEL void masked_argmax(struct block *blocks, unsigned count, struct shared *label, uint8_t bits);

/* Joins the label's shares. From here on, it can leak. */
KERNEL unsigned unmasked_label(const struct shared *label, uint8_t bits);
