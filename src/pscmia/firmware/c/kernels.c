/* Plain kernels, with the branches on data that unprotected firmware has. */
#include "kernels.h"

/* BitNetMCU's search for the largest sum branches on data. Without this, clang turns the branch
 * into conditional moves, and an audit would understate what such firmware leaks. */
#define KEEP_BRANCH() __asm__ volatile("")

void dense_8bit(const int8_t *input, const FLASH int8_t *weights, unsigned inputs,
                unsigned outputs, int32_t *sums)
{
    for (unsigned o = 0; o < outputs; o++) {
        int32_t sum = 0;
        for (unsigned i = 0; i < inputs; i++)
            sum += *weights++ * input[i];
        sums[o] = sum;
    }
}

void dense_2bit(const int8_t *input, const FLASH int8_t *weights, unsigned inputs,
                unsigned outputs, int32_t *sums)
{
    for (unsigned o = 0; o < outputs; o++) {
        int32_t sum = 0;
        uint8_t packed = 0;
        for (unsigned i = 0; i < inputs; i++, packed <<= 2) {
            if (i % 4 == 0)
                packed = *weights++;
            int value = packed & 0x80 ? -input[i] : input[i];
            sum += packed & 0x40 ? 3 * value : value;
        }
        sums[o] = sum;
    }
}

void dense_levels(const int8_t *input, const FLASH int8_t *weights, unsigned inputs,
                  unsigned outputs, int32_t *sums, uint8_t bits)
{
    const FLASH uint8_t *levels = (const FLASH uint8_t *)weights, *indices = levels + (2 << bits);
    for (unsigned o = 0; o < outputs; o++) {
        int32_t sum = 0;
        uint8_t packed = 0, left = 0;
        for (unsigned i = 0; i < inputs; i++, packed <<= bits, left -= bits) {
            if (!left) {
                packed = *indices++;
                left = 8;
            }
            const FLASH uint8_t *level = levels + 2 * (packed >> (8 - bits));
            sum += (int16_t)(level[0] | (unsigned)level[1] << 8) * input[i];
        }
        sums[o] = sum;
    }
}

void widen(const int8_t *input, unsigned count, int32_t *plane)
{
    for (unsigned i = 0; i < count; i++)
        plane[i] = input[i];
}

void convolve(const int32_t *plane, unsigned height, unsigned width, const FLASH int8_t *weights,
              unsigned shift, int32_t *output)
{
    for (unsigned y = 0; y + 2 < height; y++) {
        for (unsigned x = 0; x + 2 < width; x++) {
            const int32_t *row = plane + y * width + x;
            const FLASH int8_t *w = weights;
            int32_t sum = 0;
            for (uint8_t down = 0; down < 3; down++, row += width, w += 3)
                sum += w[0] * row[0] + w[1] * row[1] + w[2] * row[2];
            *output++ = sum < 0 ? 0 : sum >> shift;
        }
    }
}

static int32_t larger(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

void max_pool(const int32_t *plane, unsigned height, unsigned width, int32_t *output)
{
    for (unsigned y = 0; y + 1 < height; y += 2) {
        const int32_t *upper = plane + y * width, *lower = upper + width;
        for (unsigned x = 0; x + 1 < width; x += 2)
            *output++ = larger(larger(upper[x], upper[x + 1]), larger(lower[x], lower[x + 1]));
    }
}

unsigned relu_rescale(const int32_t *sums, unsigned count, int8_t *output)
{
    int32_t largest = INT32_MIN;
    unsigned best = 0;
    for (unsigned i = 0; i < count; i++) {
        if (sums[i] > largest) {
            largest = sums[i];
            best = i;
            KEEP_BRANCH();
        }
    }

    unsigned shift = 0;
    for (int32_t rest = largest >> 7; rest > 0; rest >>= 1)
        shift++;
    int32_t half = ((int32_t)1 << shift) >> 1;

    for (unsigned i = 0; i < count; i++) {
        if (sums[i] < 0) {
            output[i] = 0;
        } else {
            int32_t value = (sums[i] + half) >> shift;
            output[i] = value > 127 ? 127 : value;
        }
    }
    return best;
}
