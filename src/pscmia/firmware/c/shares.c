#include "shares.h"

NOINLINE void masked_copy(struct shared *result, const struct shared *a)
{
    FOR_EACH_SHARE(k) {
        uint32_t share = a->share[k];
        VALUE_BARRIER(share);
        result->share[k] = share;
    }
}

NOINLINE void masked_xor(struct shared *result, const struct shared *a, const struct shared *b)
{
    FOR_EACH_SHARE(k)
        result->share[k] = a->share[k] ^ b->share[k];
}

/* The ISW (Ishai-Sahai-Wagner) AND. A fresh mask is added before two cross terms combine. */
NOINLINE void masked_and(struct shared *result, const struct shared *a, const struct shared *b)
{
    struct shared sum;
    FOR_EACH_SHARE(k)
        sum.share[k] = a->share[k] & b->share[k];
    UNROLLED for (uint8_t i = 0; i < 2; i++) {
        UNROLLED for (uint8_t j = i + 1; j < 3; j++) {
            uint32_t mask = next_random();
            sum.share[i] ^= mask;
            mask ^= a->share[i] & b->share[j];
            VALUE_BARRIER(mask);
            mask ^= a->share[j] & b->share[i];
            VALUE_BARRIER(mask);
            sum.share[j] ^= mask;
        }
    }
    FOR_EACH_SHARE(k)
        result->share[k] = sum.share[k];
}

void masked_or(struct shared *result, const struct shared *a, const struct shared *b)
{
    struct shared common;
    masked_and(&common, a, b);
    masked_xor(result, a, b);
    masked_xor(result, result, &common);
}

void masked_select(struct shared *kept, const struct shared *other, const struct shared *condition)
{
    struct shared change;
    masked_xor(&change, kept, other);
    masked_and(&change, &change, condition);
    masked_xor(kept, kept, &change);
}

void masked_majority(struct shared *carry, const struct shared *a, const struct shared *b)
{
    struct shared unused;
    masked_full_adder(&unused, carry, a, b);
}

void masked_full_adder(struct shared *sum, struct shared *carry, const struct shared *a,
                       const struct shared *b)
{
    struct shared first, second;
    masked_xor(&first, a, carry);
    masked_xor(&second, b, carry);
    masked_xor(sum, &first, b);
    masked_and(&first, &first, &second);
    masked_xor(carry, carry, &first);
}

NOINLINE void rotate_lanes(struct shared *result, const struct shared *a, uint8_t by)
{
    FOR_EACH_SHARE(k)
        result->share[k] = by ? a->share[k] >> by | a->share[k] << (LANES - by) : a->share[k];
}

NOINLINE void mask_word(struct shared *result, uint32_t value)
{
    value ^= result->share[1] = next_random();
    VALUE_BARRIER(value);
    result->share[0] = value ^ (result->share[2] = next_random());
}

NOINLINE uint32_t unmask_word(const struct shared *a)
{
    return a->share[0] ^ a->share[1] ^ a->share[2];
}

/* Each step of a conversion finishes with one arithmetic share before it touches the other. */

static struct block addend;

/* Swaps rows and columns of the 32 x 32 bits in one share of a block. */
NOINLINE static void transpose(struct block *block, uint8_t k)
{
    uint32_t low = 0xffff;
    for (uint8_t half = 16; half; half >>= 1, low ^= low << half) {
        for (uint8_t row = 0; row < LANES; row = (row + half + 1) & ~half) {
            uint32_t *upper = &block->word[row].share[k];
            uint32_t *lower = &block->word[row + half].share[k];
            uint32_t change = (*upper >> half ^ *lower) & low;
            *lower ^= change;
            *upper ^= change << half;
        }
    }
}

static void add_addend(struct block *block)
{
    struct shared carry;
    masked_copy(&carry, &masked_zero);
    for (uint8_t i = 0; i < LANES; i++)
        masked_full_adder(&block->word[i], &carry, &block->word[i], &addend.word[i]);
}

void arithmetic_to_boolean(struct block *block)
{
    transpose(block, 1);
    for (uint8_t i = 0; i < LANES; i++)
        mask_word(&addend.word[i], block->word[i].share[1]);
    transpose(block, 0);
    for (uint8_t i = 0; i < LANES; i++)
        mask_word(&block->word[i], block->word[i].share[0]);
    add_addend(block);
}

void boolean_to_arithmetic(struct block *block)
{
    for (uint8_t i = 0; i < LANES; i++)
        FOR_EACH_SHARE(k)
            addend.word[i].share[k] = next_random();
    add_addend(block);
    for (uint8_t i = 0; i < LANES; i++)
        block->word[i].share[0] = unmask_word(&block->word[i]);
    transpose(block, 0);
    for (uint8_t i = 0; i < LANES; i++)
        block->word[i].share[1] = unmask_word(&addend.word[i]);
    transpose(block, 1);
    for (uint8_t j = 0; j < LANES; j++)
        block->word[j].share[1] = -block->word[j].share[1];
}
