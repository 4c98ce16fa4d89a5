#include "masked_int8.h"

static struct block scratch;

/* Shares a public constant. It is no secret, so this spends no randomness. */
static void public_plane(struct shared *result, uint32_t lanes)
{
    masked_copy(result, &masked_zero);
    result->share[0] = lanes;
}

NOINLINE static void and_public(struct shared *result, const struct shared *a, uint32_t lanes)
{
    FOR_EACH_SHARE(k)
        result->share[k] = a->share[k] & lanes;
}

enum constant { FACTOR, RIGHT_SHIFT, SHIFTS_RIGHT, BELOW_HALF };

/* Bitslices a constant of each channel's multiplier: returns the plane of its bit number `bit`. */
static uint32_t lanes_with(const FLASH struct channel *channels, uint8_t count, enum constant which,
                           uint8_t bit)
{
    uint32_t lanes = 0;
    while (count--) {
        const int8_t shift = channels[count].multiplier.shift, right = shift < 0 ? -shift : 0;
        const uint8_t is_set = which == FACTOR        ? channels[count].multiplier.factor >> bit
                               : which == RIGHT_SHIFT ? right >> bit
                               : which == BELOW_HALF  ? bit + 1 < right
                                                      : right > 0;
        lanes = lanes << 1 | (is_set & 1);
    }
    return lanes;
}

/* scratch = values x factor / 2^31, rounding half up: add and halve, for each bit of the factor. */
static void masked_high_multiply(const struct shared *plane, const FLASH struct channel *channels,
                                 uint8_t count)
{
    struct shared *sum = scratch.word, carry, term, dropped;
    for (uint8_t i = 0; i < LANES; i++)
        mask_word(&sum[i], 0);
    for (uint8_t bit = 0; bit < 31; bit++) {
        const uint32_t lanes = lanes_with(channels, count, FACTOR, bit);
        mask_word(&carry, bit == 30 ? UINT32_MAX : 0);
        for (uint8_t i = 0; i < LANES; i++) {
            and_public(&term, &plane[i], lanes);
            masked_full_adder(i ? &sum[i - 1] : &dropped, &carry, &sum[i], &term);
        }
        masked_xor(&sum[SIGN], &sum[SIGN], &carry);
        masked_xor(&sum[SIGN], &sum[SIGN], &term);
    }
}

/* values = scratch / 2^right, rounding half away from zero. */
static void masked_rounding_shift(struct shared *plane, const FLASH struct channel *channels,
                                  uint8_t count)
{
    struct shared carry, term, sign;
    masked_copy(&carry, &scratch.word[SIGN]);
    masked_not(&carry);
    and_public(&carry, &carry, lanes_with(channels, count, SHIFTS_RIGHT, 0));
    for (uint8_t i = 0; i < LANES; i++) {
        mask_word(&term, lanes_with(channels, count, BELOW_HALF, i));
        masked_full_adder(&plane[i], &carry, &scratch.word[i], &term);
    }
    masked_xor(&sign, &scratch.word[SIGN], &carry);
    for (uint8_t bit = 0, by = 1; by < LANES; bit++, by <<= 1) {
        const uint32_t lanes = lanes_with(channels, count, RIGHT_SHIFT, bit);
        for (uint8_t i = 0; i < LANES; i++) {
            and_public(&term, i + by < LANES ? &plane[i + by] : &sign, lanes);
            and_public(&plane[i], &plane[i], ~lanes);
            masked_xor(&plane[i], &plane[i], &term);
        }
    }
}

/* values = min(values, limit) if `is_upper`, else max(values, limit). */
static void masked_clamp(struct shared *plane, int32_t limit, uint8_t is_upper)
{
    struct shared beyond, value, bound;
    masked_copy(&beyond, &masked_zero);
    for (uint8_t i = 0; i < LANES; i++) {
        masked_copy(&value, &plane[i]);
        mask_word(&bound, -(limit >> i & 1));
        masked_not((i == SIGN) == is_upper ? &value : &bound);
        masked_majority(&beyond, &value, &bound);
    }
    for (uint8_t i = 0; i < LANES; i++) {
        public_plane(&bound, -(limit >> i & 1));
        masked_select(&plane[i], &bound, &beyond);
    }
}

void masked_fully_connected(const int8_t *input, const struct block *blocks,
                            const FLASH void *constants, struct block *output)
{
    const FLASH struct dense *c = constants;
    struct matrix matrix;
    matrix.rows = (const FLASH int8_t *)(c->channels + c->outputs);
    matrix.levels = 0;
    matrix.inputs = c->inputs;
    matrix.outputs = c->outputs;
    matrix.zero_point = c->quant.input_zero;
    matrix.bits = c->bits;
    masked_product(input, blocks, &matrix, output);
    for (uint8_t k = 0; k < 2; k++) {
        for (unsigned o = 0; o < matrix.outputs; o++) {
            const int8_t shift = c->channels[o].multiplier.shift;
            uint32_t *share = share_of(output, o, k);
            *share = (*share + (k ? 0 : c->channels[o].bias)) << (shift > 0 ? shift : 0);
        }
    }
    for (unsigned first = 0; first < matrix.outputs; first += LANES, output++) {
        const uint8_t count = matrix.outputs - first < LANES ? matrix.outputs - first : LANES;
        arithmetic_to_boolean(output);
        masked_high_multiply(output->word, c->channels + first, count);
        masked_rounding_shift(output->word, c->channels + first, count);
        masked_clamp(output->word, c->quant.low - c->quant.output_zero, 0);
        masked_clamp(output->word, c->quant.high - c->quant.output_zero, 1);
        boolean_to_arithmetic(output);
    }
}

void masked_logistic(struct block *block, const FLASH void *constants)
{
    const FLASH struct table *c = constants;
    int32_t largest = -129 - c->quant.input_zero;
    for (unsigned code = 0; code < 256; code++)
        largest += c->table[code] <= 0;
    /* All other lanes hold shares of zero, so a rotation by one lane frees lane 0. */
    for (uint8_t k = 0; k < 2; k++) {
        uint32_t last = *share_of(block, LANES - 1, k);
        for (uint8_t lane = LANES - 1; lane; lane--)
            *share_of(block, lane, k) = *share_of(block, lane - 1, k);
        *share_of(block, 0, k) = last + (k ? 0 : largest);
    }
}
