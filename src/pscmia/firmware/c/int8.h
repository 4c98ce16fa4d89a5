/* Kernels for int8 models that give TFLite Micro's results. Channels come last.
 * Each takes its layer's constants, which _int8.py lays out as the structures here and in int8.c. */
#pragma once

#include "kernels.h"

struct multiplier {
    int32_t factor, shift;
};

/* The zero points of the first source and of the result, and the result's limits. */
struct ends {
    int32_t given, result, low, high;
};

struct channel {
    int32_t bias;
    struct multiplier multiplier;
};

struct dense {
    struct ends ends;
    int32_t rows, inputs, outputs, bits;
    struct channel channels[]; /* The weights follow. */
};

struct table {
    struct ends ends;
    int32_t count;
    int8_t table[256];
};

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
