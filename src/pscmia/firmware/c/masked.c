#include "masked.h"

#define MOST_LABEL_BITS 16

/* Dense layers. */

/* Makes whole blocks of zeros, each with fresh shares. */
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

/* Adds a row's products with the plain `input`, or else with share k of `blocks`. */
__attribute__((always_inline)) static inline void
add_rows(const int8_t *input, const struct block *blocks, uint8_t k, const struct matrix *matrix,
         uint8_t bits, struct block *sums)
{
    const unsigned inputs = matrix->inputs, length = row_bytes(inputs, bits);
    const int zero_point = matrix->zero_point, top = (1 << (bits & 7)) - 1;
    begin_turns(matrix->outputs);
    for (unsigned turn = 0; turn < matrix->outputs; turn++) {
        const unsigned o = take_turn(turn);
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

/* The step between layers. */

/* Shifts all values right by `by` if any has a bit from plane 6 + `by` up to `top`. The plane of the
 * sign stands for the one below plane 0, and so ends up with the bit that rounds. */
static void shift_if_large(struct block *blocks, unsigned count, uint8_t by, uint8_t top)
{
    struct shared large, turned;
    copy(&large, &nothing);
    for (unsigned b = 0; b < count; b++)
        for (uint8_t i = 6 + by; i < top; i++)
            either(&large, &large, &blocks[b].word[i]);
    for (uint8_t lanes = 1; lanes < LANES; lanes <<= 1) {
        turn_lanes(&turned, &large, lanes);
        either(&large, &large, &turned);
    }
    for (unsigned b = 0; b < count; b++) {
        struct shared *plane = blocks[b].word;
        replace(&plane[SIGN], &plane[by - 1], &large);
        for (uint8_t i = 0; i < 6 + by; i++)
            replace(&plane[i], i + by < top ? &plane[i + by] : &nothing, &large);
    }
}

static void round_and_saturate(struct shared *plane)
{
    struct shared *carry = &plane[SIGN], next;
    for (uint8_t i = 0; i < 7; i++) {
        both(&next, &plane[i], carry);
        differ(&plane[i], &plane[i], carry);
        copy(carry, &next);
    }
    /* A carry that is left over has made all seven bits zero. */
    for (uint8_t i = 0; i < 7; i++)
        differ(&plane[i], &plane[i], carry);
    for (uint8_t i = 7; i < LANES; i++)
        copy(&plane[i], &nothing);
}

void masked_rescale(struct block *blocks, unsigned count)
{
    count = blocks_for(count);
    for (unsigned b = 0; b < count; b++) {
        struct shared *plane = blocks[b].word;
        to_planes(&blocks[b]);
        invert(&plane[SIGN]);
        for (uint8_t i = 0; i < SIGN; i++)
            both(&plane[i], &plane[i], &plane[SIGN]);
        copy(&plane[SIGN], &nothing);
    }
    for (uint8_t by = 16, top = SIGN; by; top = 6 + by, by >>= 1)
        shift_if_large(blocks, count, by, top);
    for (unsigned b = 0; b < count; b++) {
        round_and_saturate(blocks[b].word);
        to_sums(&blocks[b]);
    }
}

/* The argmax: a knock-out tournament. No secret is ever spread over all lanes. */

/* Each lane of `kept` meets lane + `by` of `other`, and takes its value and index if that is larger.
 * Both are unsigned, and may be the same. */
static void play(struct shared *kept, struct shared *index, const struct shared *other,
                 const struct shared *other_index, uint8_t bits, uint8_t by)
{
    struct shared loses, own, rival;
    copy(&loses, &nothing);
    for (uint8_t i = 0; i < LANES; i++) {
        copy(&own, &kept[i]);
        invert(&own);
        turn_lanes(&rival, &other[i], by);
        carry_on(&loses, &own, &rival);
    }
    for (uint8_t i = 0; i < LANES + bits; i++) {
        turn_lanes(&rival, i < LANES ? &other[i] : &other_index[i - LANES], by);
        replace(i < LANES ? &kept[i] : &index[i - LANES], &rival, &loses);
    }
}

void masked_argmax(struct block *blocks, unsigned count, struct shared *label, uint8_t bits)
{
    static struct shared later[MOST_LABEL_BITS];
    /* Adding 2^31 makes signed values compare as unsigned ones. The spare lanes stay zero. */
    for (unsigned i = 0; i < count; i++)
        *share_of(blocks, i, 0) += (uint32_t)1 << SIGN;
    for (unsigned b = 0; b < blocks_for(count); b++) {
        struct shared *plane = blocks[b].word, *index = b ? later : label;
        to_planes(&blocks[b]);
        for (uint8_t bit = 0; bit < bits; bit++) {
            uint32_t lanes = 0;
            for (uint8_t lane = LANES; lane--;)
                lanes = lanes << 1 | ((b * LANES + lane) >> bit & 1);
            split(&index[bit], lanes);
        }
        for (uint8_t by = 1; by < LANES && b * LANES + by < count; by <<= 1)
            play(plane, index, plane, index, bits, by);
        if (b)
            play(blocks->word, label, plane, index, bits, 0);
    }
}

unsigned unmasked_label(const struct shared *label, uint8_t bits)
{
    unsigned index = 0;
    while (bits--)
        index = index << 1 | (joined(&label[bits]) & 1);
    return index;
}
