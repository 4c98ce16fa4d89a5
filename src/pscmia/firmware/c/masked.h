/* Kernels that hold activations, logits and the label as random shares. */
#pragma once

#include "kernels.h"
#include "shares.h"

/* Weights of under 8 `bits` are indices into `levels` or, if that is null, the odd numbers. */
struct matrix {
    const FLASH int8_t *rows, *levels;
    unsigned inputs, outputs;
    int zero_point;
    uint8_t bits;
};

/* sums = matrix x blocks, in arithmetic shares. If `blocks` is null, the vector is the unmasked
 * `input` minus the zero point. Each accumulator starts from a random mask. */
KERNEL void masked_product(const int8_t *input, const struct block *blocks,
                           const struct matrix *matrix, struct block *sums);

/* masked_product for `weights` in the layout of dense_8bit or dense_levels. */
KERNEL void masked_dense(const int8_t *input, const struct block *blocks,
                         const FLASH int8_t *weights, unsigned inputs, unsigned outputs,
                         struct block *sums, uint8_t bits);

/* Splits plain values into arithmetic shares. */
KERNEL void mask_values(const int32_t *values, unsigned count, struct block *blocks);

/* relu_rescale on shares, in place. */
KERNEL void masked_rescale(struct block *blocks, unsigned count);

/* The index of the largest value; on a tie, the lowest. Its bit b goes into lane 0 of label[b], for
 * each of `bits`. It overwrites `blocks`. */
KERNEL void masked_argmax(struct block *blocks, unsigned count, struct shared *label, uint8_t bits);

/* Recombines the label's shares. From here on, the label can leak. */
KERNEL unsigned unmasked_label(const struct shared *label, uint8_t bits);
