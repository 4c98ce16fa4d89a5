/* Without hardening, these kernels branch on data, as unprotected firmware does. */
#include "kernels.h"

void dense_8bit(const int8_t *input, const FLASH int8_t *weights, unsigned inputs,
                unsigned outputs, int32_t *sums)
{
    const FLASH int8_t *first = weights;
    begin_loop(outputs);
    for (unsigned iteration = 0; iteration < outputs; iteration++) {
        const unsigned o = loop_index(iteration);
        if (SHUFFLE)
            weights = first + o * inputs;
        int32_t sum = 0;
        for (unsigned i = 0; i < inputs; i++)
            sum += *weights++ * input[i];
        sums[o] = sum;
    }
}

void dense_2bit(const int8_t *input, const FLASH int8_t *weights, unsigned inputs,
                unsigned outputs, int32_t *sums)
{
    const FLASH int8_t *first = weights;
    begin_loop(outputs);
    for (unsigned iteration = 0; iteration < outputs; iteration++) {
        const unsigned o = loop_index(iteration);
        if (SHUFFLE)
            weights = first + o * row_bytes(inputs, 2);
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
    begin_loop(outputs);
    for (unsigned iteration = 0; iteration < outputs; iteration++) {
        const unsigned o = loop_index(iteration);
        struct row row = {weights + (2 << bits) + o * row_bytes(inputs, bits), 0, 0};
        int32_t sum = 0;
        for (unsigned i = 0; i < inputs; i++)
            sum += next_level(&row, weights, bits) * input[i];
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
            for (uint8_t tap_row = 0; tap_row < 3; tap_row++, row += width, w += 3)
                sum += w[0] * row[0] + w[1] * row[1] + w[2] * row[2];
            *output++ = CONSTANT_TIME ? (sum & ~ct_negative(sum)) >> shift
                                      : sum < 0 ? 0 : sum >> shift;
        }
    }
}

void max_pool(const int32_t *plane, unsigned height, unsigned width, int32_t *output)
{
    for (unsigned y = 0; y + 1 < height; y += 2) {
        const int32_t *upper = plane + y * width, *lower = upper + width;
        for (unsigned x = 0; x + 1 < width; x += 2)
            *output++ = maximum(maximum(upper[x], upper[x + 1]), maximum(lower[x], lower[x + 1]));
    }
}

/* The shift goes in steps of 16, 8, 4, 2 and 1, each taken or not by a mask: on an AVR, a shift by
 * a variable is a loop. */
static void rescale_in_constant_time(const int32_t *sums, unsigned count, int32_t largest,
                                     int8_t *output)
{
    int32_t steps[5];
    largest = maximum(largest, 0);
    for (uint8_t step = 0, by = 16; by; step++, by >>= 1) {
        steps[step] = ct_negative(-(largest >> (6 + by)));
        largest = ct_select(steps[step], largest >> by, largest);
    }
    begin_loop(count);
    for (unsigned iteration = 0; iteration < count; iteration++) {
        const unsigned i = loop_index(iteration);
        /* One more bit at the bottom, to round with. */
        uint32_t twice = (uint32_t)(sums[i] & ~ct_negative(sums[i])) << 1;
        for (uint8_t step = 0, by = 16; by; step++, by >>= 1)
            twice = ct_select(steps[step], twice >> by, twice);
        output[i] = minimum((twice + 1) >> 1, 127);
    }
}

unsigned relu_rescale(const int32_t *sums, unsigned count, int8_t *output)
{
    int32_t largest = INT32_MIN;
    unsigned best = 0;
    begin_loop(count);
    for (unsigned iteration = 0; iteration < count; iteration++) {
        const unsigned i = loop_index(iteration);
        UPDATE_ARGMAX(largest, best, sums[i], i)
    }
    if (CONSTANT_TIME) {
        rescale_in_constant_time(sums, count, largest, output);
        return best;
    }

    unsigned shift = 0;
    for (int32_t rest = largest >> 7; rest > 0; rest >>= 1)
        shift++;
    int32_t half = ((int32_t)1 << shift) >> 1;

    begin_loop(count);
    for (unsigned iteration = 0; iteration < count; iteration++) {
        const unsigned i = loop_index(iteration);
        if (sums[i] < 0) {
            output[i] = 0;
        } else {
            int32_t value = (sums[i] + half) >> shift;
            output[i] = value > 127 ? 127 : value;
        }
    }
    return best;
}
