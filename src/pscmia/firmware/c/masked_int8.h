/* The last layers of an int8 model on shares, with TFLite Micro's results. Blocks hold codes less
 * their zero point. */
#pragma once

#include "int8.h"
#include "masked.h"

/* It reads `blocks` or, if that is null, the plain `input`. */
KERNEL void masked_fully_connected(const int8_t *input, const struct block *blocks,
                                   const FLASH void *constants, struct block *output);

/* Puts the largest logit that means class 0 before a single logit, so that an argmax decides. */
KERNEL void masked_logistic(struct block *block, const FLASH void *constants);
