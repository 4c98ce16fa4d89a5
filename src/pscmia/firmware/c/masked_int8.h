/* The last layers of an int8 model on shares, with TFLite Micro's results. Blocks hold int8
 * values minus their zero point. */
#pragma once

#include "int8.h"
#include "masked.h"

/* fully_connected on shares. It reads `blocks` or, if that is null, the plain `input`. */
KERNEL void masked_fully_connected(const int8_t *input, const struct block *blocks,
                                   const FLASH void *constants, struct block *output);

/* For a model with one logit: moves it to lane 1, and puts the largest logit that still means
 * class 0 in lane 0. masked_argmax of the two then gives the class. */
KERNEL void masked_logistic(struct block *block, const FLASH void *constants);
