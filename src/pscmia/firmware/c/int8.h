/* Kernels for int8 models that give TFLite Micro's results. Channels come last.
 * Each takes its layer's constants, which _int8.py lays out as the structures in int8.c. */
#pragma once

#include "kernels.h"

KERNEL void fully_connected(const int8_t *input, const FLASH void *constants, int8_t *output);
KERNEL void filter(const int8_t *input, const FLASH void *constants, int8_t *output);
KERNEL void pool(const int8_t *input, const FLASH void *constants, int8_t *output);
KERNEL void mean(const int8_t *input, const FLASH void *constants, int8_t *output);
KERNEL void add(const int8_t *first, const int8_t *second, const FLASH void *constants,
                int8_t *output);
KERNEL void softmax(const int8_t *input, const FLASH void *constants, int8_t *output);
KERNEL void look_up(const int8_t *input, const FLASH void *constants, int8_t *output);

/* The index of the largest value; the first wins. */
KERNEL unsigned argmax(const int8_t *values, unsigned count);
