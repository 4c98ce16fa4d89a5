#include "shares.h"

SEPARATE void copy(struct shared *result, const struct shared *a)
{
    FOR_EACH_SHARE(k) {
        uint32_t share = a->share[k];
        OPAQUE(share);
        result->share[k] = share;
    }
}

SEPARATE void differ(struct shared *result, const struct shared *a, const struct shared *b)
{
    FOR_EACH_SHARE(k)
        result->share[k] = a->share[k] ^ b->share[k];
}

/* Ishai, Sahai and Wagner's AND. Each cross term meets a fresh mask before it meets another. */
SEPARATE void both(struct shared *result, const struct shared *a, const struct shared *b)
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

void either(struct shared *result, const struct shared *a, const struct shared *b)
{
    struct shared common;
    both(&common, a, b);
    differ(result, a, b);
    differ(result, result, &common);
}

void replace(struct shared *kept, const struct shared *other, const struct shared *condition)
{
    struct shared change;
    differ(&change, kept, other);
    both(&change, &change, condition);
    differ(kept, kept, &change);
}

void carry_on(struct shared *carry, const struct shared *a, const struct shared *b)
{
    struct shared unused;
    add_bits(&unused, carry, a, b);
}

void add_bits(struct shared *sum, struct shared *carry, const struct shared *a,
              const struct shared *b)
{
    struct shared first, second;
    differ(&first, a, carry);
    differ(&second, b, carry);
    differ(sum, &first, b);
    both(&first, &first, &second);
    differ(carry, carry, &first);
}

SEPARATE void turn_lanes(struct shared *result, const struct shared *a, uint8_t by)
{
    FOR_EACH_SHARE(k)
        result->share[k] = by ? a->share[k] >> by | a->share[k] << (LANES - by) : a->share[k];
}

SEPARATE void split(struct shared *result, uint32_t value)
{
    value ^= result->share[1] = next_random();
    OPAQUE(value);
    result->share[0] = value ^ (result->share[2] = next_random());
}

SEPARATE uint32_t joined(const struct shared *a)
{
    return a->share[0] ^ a->share[1] ^ a->share[2];
}

/* Each step of a conversion finishes with one of the two shares before it touches the other. */

static struct block addend;

/* Swaps rows and columns of the 32 x 32 bits in one share of a block. */
SEPARATE static void transpose(struct block *block, uint8_t k)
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
    copy(&carry, &nothing);
    for (uint8_t i = 0; i < LANES; i++)
        add_bits(&block->word[i], &carry, &block->word[i], &addend.word[i]);
}

void to_planes(struct block *block)
{
    transpose(block, 1);
    for (uint8_t i = 0; i < LANES; i++)
        split(&addend.word[i], block->word[i].share[1]);
    transpose(block, 0);
    for (uint8_t i = 0; i < LANES; i++)
        split(&block->word[i], block->word[i].share[0]);
    add_addend(block);
}

void to_sums(struct block *block)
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
