#include "masked.h"

#define MAX_LABEL_BITS 16

/* Dense layers. */

/* Fills the blocks for `count` values with fresh arithmetic shares of zero. */
static void mask_zeros(struct block *blocks, unsigned count)
{
    for (unsigned i = 0; i < blocks_for(count) * LANES; i++)
        *share_of(blocks, i, 0) = -(*share_of(blocks, i, 1) = next_random());
}

void mask_values(const int32_t *values, unsigned count, struct block *blocks)
{
    mask_zeros(blocks, count);
    for (unsigned i = 0; i < count; i++)
        *share_of(blocks, i, 0) += values[i];
}

/* Adds to share k of `sums` the matrix times share k of `blocks`, or times the plain `input`. */
__attribute__((always_inline)) static inline void
add_rows(const int8_t *input, const struct block *blocks, uint8_t k, const struct matrix *matrix,
         uint8_t bits, struct block *sums)
{
    const unsigned inputs = matrix->inputs, length = row_bytes(inputs, bits);
    const int zero_point = matrix->zero_point, top = (1 << (bits & 7)) - 1;
    begin_loop(matrix->outputs);
    for (unsigned iteration = 0; iteration < matrix->outputs; iteration++) {
        const unsigned o = loop_index(iteration);
        struct row row = {matrix->rows + o * length, 0, 0};
        /* Blocks lie back to back, so a share of the next value is always three words on. */
        const uint32_t *share = (const uint32_t *)blocks + k;
        uint32_t sum = *share_of(sums, o, k);
        for (unsigned i = 0; i < inputs; i++, share += 3) {
            int weight = bits == 8        ? *row.next++
                         : matrix->levels ? next_level(&row, matrix->levels, bits)
                                          : 2 * next_index(&row, bits) - top;
            sum += blocks ? (int32_t)weight * *share
                          : (uint32_t)(int32_t)(weight * (input[i] - zero_point));
        }
        *share_of(sums, o, k) = sum;
    }
}

void masked_product(const int8_t *input, const struct block *blocks, const struct matrix *matrix,
                    struct block *sums)
{
    mask_zeros(sums, matrix->outputs);
    if (!blocks && matrix->bits == 8)
        add_rows(input, 0, 0, matrix, 8, sums);
    else if (!blocks)
        add_rows(input, 0, 0, matrix, matrix->bits, sums);
    for (uint8_t k = 0; blocks && k < 2; k++) {
        if (matrix->bits == 8)
            add_rows(0, blocks, k, matrix, 8, sums);
        else
            add_rows(0, blocks, k, matrix, matrix->bits, sums);
    }
}

void masked_dense(const int8_t *input, const struct block *blocks, const FLASH int8_t *weights,
                  unsigned inputs, unsigned outputs, struct block *sums, uint8_t bits)
{
    struct matrix matrix;
    matrix.levels = weights;
    matrix.rows = weights + (bits < 8 ? 2 << bits : 0);
    matrix.inputs = inputs;
    matrix.outputs = outputs;
    matrix.zero_point = 0;
    matrix.bits = bits;
    masked_product(input, blocks, &matrix, sums);
}

/* ReLU and rescaling between layers. */

/* Shifts all values right by `by` if any has a bit set from plane 6 + `by` up to `top`. After the
 * ReLU the sign plane is free, so it keeps the last bit shifted out, for rounding. */
static void shift_if_large(struct block *blocks, unsigned count, uint8_t by, uint8_t top)
{
    struct shared large, rotated;
    masked_copy(&large, &masked_zero);
    for (unsigned b = 0; b < count; b++)
        for (uint8_t i = 6 + by; i < top; i++)
            masked_or(&large, &large, &blocks[b].word[i]);
    for (uint8_t lanes = 1; lanes < LANES; lanes <<= 1) {
        rotate_lanes(&rotated, &large, lanes);
        masked_or(&large, &large, &rotated);
    }
    for (unsigned b = 0; b < count; b++) {
        struct shared *plane = blocks[b].word;
        masked_select(&plane[SIGN], &plane[by - 1], &large);
        for (uint8_t i = 0; i < 6 + by; i++)
            masked_select(&plane[i], i + by < top ? &plane[i + by] : &masked_zero, &large);
    }
}

static void round_and_saturate(struct shared *plane)
{
    struct shared *carry = &plane[SIGN], next;
    for (uint8_t i = 0; i < 7; i++) {
        masked_and(&next, &plane[i], carry);
        masked_xor(&plane[i], &plane[i], carry);
        masked_copy(carry, &next);
    }
    /* A carry that is left over has made all seven bits zero. */
    for (uint8_t i = 0; i < 7; i++)
        masked_xor(&plane[i], &plane[i], carry);
    for (uint8_t i = 7; i < LANES; i++)
        masked_copy(&plane[i], &masked_zero);
}

void masked_rescale(struct block *blocks, unsigned count)
{
    count = blocks_for(count);
    for (unsigned b = 0; b < count; b++) {
        struct shared *plane = blocks[b].word;
        arithmetic_to_boolean(&blocks[b]);
        masked_not(&plane[SIGN]);
        for (uint8_t i = 0; i < SIGN; i++)
            masked_and(&plane[i], &plane[i], &plane[SIGN]);
        masked_copy(&plane[SIGN], &masked_zero);
    }
    for (uint8_t by = 16, top = SIGN; by; top = 6 + by, by >>= 1)
        shift_if_large(blocks, count, by, top);
    for (unsigned b = 0; b < count; b++) {
        round_and_saturate(blocks[b].word);
        boolean_to_arithmetic(&blocks[b]);
    }
}

/* The argmax: a knock-out tournament. No secret bit is ever broadcast to all lanes. */

/* Where lane j + `by` of `other` is larger than lane j of `kept`, its value and index replace those
 * in `kept` and `index`. Values are unsigned bit planes, and `other` may be `kept` itself. */
static void compare_and_select(struct shared *kept, struct shared *index,
                               const struct shared *other, const struct shared *other_index,
                               uint8_t bits, uint8_t by)
{
    struct shared is_less, inverted, rotated;
    masked_copy(&is_less, &masked_zero);
    for (uint8_t i = 0; i < LANES; i++) {
        masked_copy(&inverted, &kept[i]);
        masked_not(&inverted);
        rotate_lanes(&rotated, &other[i], by);
        masked_majority(&is_less, &inverted, &rotated);
    }
    for (uint8_t i = 0; i < LANES + bits; i++) {
        rotate_lanes(&rotated, i < LANES ? &other[i] : &other_index[i - LANES], by);
        masked_select(i < LANES ? &kept[i] : &index[i - LANES], &rotated, &is_less);
    }
}

void masked_argmax(struct block *blocks, unsigned count, struct shared *label, uint8_t bits)
{
    static struct shared block_index[MAX_LABEL_BITS];
    /* Adding 2^31 makes signed values compare as unsigned ones. The spare lanes stay zero. */
    for (unsigned i = 0; i < count; i++)
        *share_of(blocks, i, 0) += (uint32_t)1 << SIGN;
    for (unsigned b = 0; b < blocks_for(count); b++) {
        struct shared *plane = blocks[b].word, *index = b ? block_index : label;
        arithmetic_to_boolean(&blocks[b]);
        for (uint8_t bit = 0; bit < bits; bit++) {
            uint32_t lanes = 0;
            for (uint8_t lane = LANES; lane--;)
                lanes = lanes << 1 | ((b * LANES + lane) >> bit & 1);
            mask_word(&index[bit], lanes);
        }
        for (uint8_t by = 1; by < LANES && b * LANES + by < count; by <<= 1)
            compare_and_select(plane, index, plane, index, bits, by);
        if (b)
            compare_and_select(blocks->word, label, plane, index, bits, 0);
    }
}

unsigned unmasked_label(const struct shared *label, uint8_t bits)
{
    unsigned index = 0;
    while (bits--)
        index = index << 1 | (unmask_word(&label[bits]) & 1);
    return index;
}
