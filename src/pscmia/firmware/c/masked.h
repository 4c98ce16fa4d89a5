/* Kernels that hold activations, logits and the label as random shares. */
#pragma once

#include "kernels.h"
#include "shares.h"

/* Weights of fewer than 8 `bits` are indices: into `levels`, or without those, of odd numbers. */
struct matrix {
    const FLASH int8_t *rows, *levels;
    unsigned inputs, outputs;
    int zero_point;
    uint8_t bits;
};

/* The product with `blocks` or, if that is null, with the plain `input` less the zero point. Each
 * sum starts from a random number. */
KERNEL void masked_product(const int8_t *input, const struct block *blocks,
                           const struct matrix *matrix, struct block *sums);

/* The same for `weights` as dense_8bit or dense_levels takes them. */
KERNEL void masked_dense(const int8_t *input, const struct block *blocks,
                         const FLASH int8_t *weights, unsigned inputs, unsigned outputs,
                         struct block *sums, uint8_t bits);

KERNEL void mask_values(const int32_t *values, unsigned count, struct block *blocks);

/* What relu_rescale does to its sums, in place. */
KERNEL void masked_rescale(struct block *blocks, unsigned count);

/* Bit b of the first largest value's index is the lowest bit of label[b], for each of `bits`. The
 * values are lost. */
KERNEL void masked_argmax(struct block *blocks, unsigned count, struct shared *label, uint8_t bits);

/* Joins the label's shares. From here on, it can leak. */
KERNEL unsigned unmasked_label(const struct shared *label, uint8_t bits);
