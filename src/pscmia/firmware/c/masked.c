#include "masked.h"

#define SIGN 31
#define MOST_LABEL_BITS 16
#ifdef __AVR__
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 3")
#endif
#define FOR_EACH_SHARE(k) UNROLLED for (uint8_t k = 0; k < 3; k++)
#define SEPARATE __attribute__((noinline))

static const struct shared nothing;

static unsigned blocks_for(unsigned count)
{
    return (count + LANES - 1) / LANES;
}

/* Gates. A result may be one of the operands. */

SEPARATE static void copy(struct shared *result, const struct shared *a)
{
    FOR_EACH_SHARE(k) {
        uint32_t share = a->share[k];
        OPAQUE(share);
        result->share[k] = share;
    }
}

SEPARATE static void differ(struct shared *result, const struct shared *a, const struct shared *b)
{
    FOR_EACH_SHARE(k)
        result->share[k] = a->share[k] ^ b->share[k];
}

static void invert(struct shared *a)
{
    a->share[0] = ~a->share[0];
}

/* Ishai, Sahai and Wagner's AND. Each cross term meets a fresh mask before it meets another. */
SEPARATE static void both(struct shared *result, const struct shared *a, const struct shared *b)
{
    struct shared sum;
    FOR_EACH_SHARE(k)
        sum.share[k] = a->share[k] & b->share[k];
    UNROLLED for (uint8_t i = 0; i < 2; i++) {
        UNROLLED for (uint8_t j = i + 1; j < 3; j++) {
            uint32_t mask = next_random();
            sum.share[i] ^= mask;
            mask ^= a->share[i] & b->share[j];
            OPAQUE(mask);
            mask ^= a->share[j] & b->share[i];
            OPAQUE(mask);
            sum.share[j] ^= mask;
        }
    }
    FOR_EACH_SHARE(k)
        result->share[k] = sum.share[k];
}

static void either(struct shared *result, const struct shared *a, const struct shared *b)
{
    struct shared common;
    both(&common, a, b);
    differ(result, a, b);
    differ(result, result, &common);
}

/* `kept` becomes `other` in the lanes of `condition`. */
static void replace(struct shared *kept, const struct shared *other, const struct shared *condition)
{
    struct shared change;
    differ(&change, kept, other);
    both(&change, &change, condition);
    differ(kept, kept, &change);
}

/* `carry` becomes the majority of the three. */
static void carry_on(struct shared *carry, const struct shared *a, const struct shared *b)
{
    struct shared first, second;
    differ(&first, a, carry);
    differ(&second, b, carry);
    both(&first, &first, &second);
    differ(carry, carry, &first);
}

/* Lane j takes the content of lane j + by, around the end. */
SEPARATE static void turn_lanes(struct shared *result, const struct shared *a, uint8_t by)
{
    FOR_EACH_SHARE(k)
        result->share[k] = by ? a->share[k] >> by | a->share[k] << (LANES - by) : a->share[k];
}

SEPARATE static void split(struct shared *result, uint32_t value)
{
    value ^= result->share[1] = next_random();
    OPAQUE(value);
    result->share[0] = value ^ (result->share[2] = next_random());
}

SEPARATE static uint32_t joined(const struct shared *a)
{
    return a->share[0] ^ a->share[1] ^ a->share[2];
}

/* From sums of two shares to planes, and back. Each step finishes with one of the two before it
 * touches the other. */

static struct block addend;

/* Swaps rows and columns of the 32 x 32 bits in one share of a block. */
SEPARATE static void transpose(struct block *block, uint8_t k)
{
    uint32_t low = 0xffff;
    for (uint8_t half = 16; half; half >>= 1, low ^= low << half) {
        for (uint8_t row = 0; row < LANES; row = (row + half + 1) & ~half) {
            uint32_t *upper = &block->word[row].share[k], *lower = &block->word[row + half].share[k];
            uint32_t change = (*upper >> half ^ *lower) & low;
            *lower ^= change;
            *upper ^= change << half;
        }
    }
}

static void add_addend(struct block *block)
{
    struct shared carry, sum;
    copy(&carry, &nothing);
    for (uint8_t i = 0; i < LANES; i++) {
        differ(&sum, &block->word[i], &addend.word[i]);
        differ(&sum, &sum, &carry);
        carry_on(&carry, &block->word[i], &addend.word[i]);
        copy(&block->word[i], &sum);
    }
}

static void to_planes(struct block *block)
{
    transpose(block, 1);
    for (uint8_t i = 0; i < LANES; i++)
        split(&addend.word[i], block->word[i].share[1]);
    transpose(block, 0);
    for (uint8_t i = 0; i < LANES; i++)
        split(&block->word[i], block->word[i].share[0]);
    add_addend(block);
}

static void to_sums(struct block *block)
{
    for (uint8_t i = 0; i < LANES; i++)
        FOR_EACH_SHARE(k)
            addend.word[i].share[k] = next_random();
    add_addend(block);
    for (uint8_t i = 0; i < LANES; i++)
        block->word[i].share[0] = joined(&block->word[i]);
    transpose(block, 0);
    for (uint8_t i = 0; i < LANES; i++)
        block->word[i].share[1] = joined(&addend.word[i]);
    transpose(block, 1);
    for (uint8_t j = 0; j < LANES; j++)
        block->word[j].share[1] = -block->word[j].share[1];
}

/* Dense layers. */

static uint32_t *share_of(struct block *blocks, unsigned index, uint8_t k)
{
    return &blocks[index / LANES].word[index % LANES].share[k];
}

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
add_rows(const int8_t *input, const struct block *blocks, uint8_t k, const FLASH int8_t *weights,
         unsigned inputs, unsigned outputs, struct block *sums, uint8_t bits)
{
    const FLASH int8_t *rows = weights + (bits < 8 ? 2 << bits : 0);
    const unsigned length = row_bytes(inputs, bits);
    begin_turns(outputs);
    for (unsigned turn = 0; turn < outputs; turn++) {
        const unsigned o = take_turn(turn);
        struct row row = {rows + o * length, 0, 0};
        /* Blocks lie back to back, so a share of the next value is always three words on. */
        const uint32_t *share = (const uint32_t *)blocks + k;
        uint32_t sum = *share_of(sums, o, k);
        for (unsigned i = 0; i < inputs; i++, share += 3) {
            int weight = bits == 8 ? *row.next++ : next_level(&row, weights, bits);
            sum += blocks ? (int32_t)weight * *share : (uint32_t)(int32_t)(weight * input[i]);
        }
        *share_of(sums, o, k) = sum;
    }
}

void masked_first_dense(const int8_t *input, const FLASH int8_t *weights, unsigned inputs,
                        unsigned outputs, struct block *sums, uint8_t bits)
{
    mask_zeros(sums, outputs);
    if (bits == 8)
        add_rows(input, 0, 0, weights, inputs, outputs, sums, 8);
    else
        add_rows(input, 0, 0, weights, inputs, outputs, sums, bits);
}

__attribute__((nonnull)) void masked_dense(const struct block *input, const FLASH int8_t *weights,
                                           unsigned inputs, unsigned outputs, struct block *sums,
                                           uint8_t bits)
{
    mask_zeros(sums, outputs);
    for (uint8_t k = 0; k < 2; k++) {
        if (bits == 8)
            add_rows(0, input, k, weights, inputs, outputs, sums, 8);
        else
            add_rows(0, input, k, weights, inputs, outputs, sums, bits);
    }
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
