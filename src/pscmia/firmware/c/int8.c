#include "int8.h"

struct plane {
    int32_t height, width, channels;
};

struct pair {
    int32_t down, across;
};

struct window {
    struct plane source, result;
    struct pair size, stride, dilation, padding;
};

/* a * b / 2^31, rounding half up. */
__attribute__((noinline)) static int32_t product(int32_t a, int32_t b)
{
#ifdef __AVR__
    /* There is no 64-bit product to call. */
    int32_t a_high = a >> 16, b_high = b >> 16, a_low = a & 0xffff, b_low = b & 0xffff;
    int32_t first = a_high * b_low, second = a_low * b_high;
    uint32_t rest = ((uint32_t)a_low * b_low >> 16) + 0x4000 + (first & 0x7fff) + (second & 0x7fff);
    return 2 * (uint32_t)(a_high * b_high) + (first >> 15) + (second >> 15) + (rest >> 15);
#else
    return ((int64_t)a * b + (1 << 30)) >> 31;
#endif
}

/* value / 2^times, rounding half away from zero. */
__attribute__((noinline)) static int32_t halved(int32_t value, uint8_t times)
{
    if (times > 31)
        return 0;
    int32_t mask = ((uint32_t)1 << times) - 1;
    if (CONSTANT_TIME)
        return (value >> times) - if_below((mask >> 1) - if_negative(value), value & mask);
    return (value >> times) + ((value & mask) > (mask >> 1) + (value < 0));
}

static int32_t scaled(int32_t value, const FLASH struct multiplier *by)
{
    int8_t shift = by->shift;
    if (shift > 0)
        return product((uint32_t)value << shift, by->factor);
    return halved(product(value, by->factor), -shift);
}

static int8_t clamped(int32_t value, const FLASH struct ends *ends)
{
    if (CONSTANT_TIME)
        return smaller(larger(value, ends->low), ends->high);
    return value < ends->low ? ends->low : value > ends->high ? ends->high : value;
}

__attribute__((noinline)) static int8_t finished(int32_t sum, const FLASH struct multiplier *by,
                                                 const FLASH struct ends *ends)
{
    return clamped(scaled(sum, by) + ends->result, ends);
}

/* The sum of `count` values times a row of weights from its `first`. A weight of fewer than 8 bits
 * is the index of an odd number, and a row of them fills whole bytes. */
static int32_t dot(const int8_t *values, int zero_point, const FLASH int8_t *row, unsigned first,
                   unsigned count, uint8_t bits)
{
    int32_t sum = 0;
    if (bits == 8) {
        for (row += first; count--;)
            sum += (*values++ - zero_point) * *row++;
        return sum;
    }
    const uint8_t top = (1 << bits) - 1;
    for (unsigned bit = first * bits; count--; bit += bits) {
        uint8_t index = (uint8_t)row[bit >> 3] >> (8 - bits - (bit & 7)) & top;
        sum += (*values++ - zero_point) * (2 * index - top);
    }
    return sum;
}

void fully_connected(const int8_t *input, const FLASH void *constants, int8_t *output)
{
    const FLASH struct dense *c = constants;
    const unsigned inputs = c->inputs, outputs = c->outputs, length = row_bytes(inputs, c->bits);
    for (unsigned rows = c->rows; rows--; input += inputs, output += outputs) {
        const FLASH int8_t *weights = (const FLASH int8_t *)(c->channels + outputs);
        begin_turns(outputs);
        for (unsigned turn = 0; turn < outputs; turn++) {
            const unsigned o = take_turn(turn);
            int32_t sum = dot(input, c->ends.given, weights + o * length, 0, inputs, c->bits);
            output[o] = finished(sum + c->channels[o].bias, &c->channels[o].multiplier, &c->ends);
        }
    }
}

struct filter {
    struct ends ends;
    struct window window;
    int32_t inputs_a_group, outputs_a_group, bits;
    struct channel channels[]; /* The weights follow. */
};

/* One filter at one place. `input` points at its group's first channel. */
__attribute__((noinline)) static int32_t filtered(const int8_t *input, const FLASH struct filter *c,
                                                  const FLASH int8_t *weights, int top, int left)
{
    const FLASH struct window *w = &c->window;
    const unsigned height = w->source.height, width = w->source.width, each = c->inputs_a_group;
    unsigned first = 0;
    int32_t sum = 0;
    for (int rows = w->size.down, y = top; rows--; y += w->dilation.down)
        for (int taps = w->size.across, x = left; taps--; x += w->dilation.across, first += each)
            if ((unsigned)y < height && (unsigned)x < width)
                sum += dot(input + (y * width + x) * (unsigned)w->source.channels, c->ends.given,
                           weights, first, each, c->bits);
    return sum;
}

void filter(const int8_t *input, const FLASH void *constants, int8_t *output)
{
    const FLASH struct filter *c = constants;
    const FLASH struct window *w = &c->window;
    const unsigned outputs = w->result.channels, each = c->inputs_a_group;
    const unsigned taps = (unsigned)w->size.down * (unsigned)w->size.across;
    const unsigned length = row_bytes(taps * each, c->bits);
    for (int rows = w->result.height, top = -w->padding.down; rows--; top += w->stride.down) {
        for (int n = w->result.width, left = -w->padding.across; n--; left += w->stride.across) {
            const FLASH int8_t *weights = (const FLASH int8_t *)(c->channels + outputs);
            const int8_t *group = input;
            for (unsigned o = 0, done = 0; o < outputs; o++, weights += length) {
                int32_t sum = c->channels[o].bias + filtered(group, c, weights, top, left);
                *output++ = finished(sum, &c->channels[o].multiplier, &c->ends);
                if (++done == (unsigned)c->outputs_a_group) {
                    done = 0;
                    group += each;
                }
            }
        }
    }
}

/* The nearest to a mean of int8 values, half away from zero. An AVR has no division to call. */
static int average(int32_t sum, int32_t count)
{
    const int32_t sign = if_negative(sum);
    int32_t rest = (sum ^ sign) - sign + (count >> 1), part = count << 7;
    int quotient = 0;
    for (uint8_t bit = 128; bit; bit >>= 1, part >>= 1) {
        int32_t fits = ~if_negative(rest - part);
        rest -= part & fits;
        quotient |= bit & fits;
    }
    return (quotient ^ sign) - sign;
}

struct pool {
    struct ends ends;
    struct window window;
    int32_t is_average;
};

__attribute__((noinline)) static int pooled(const int8_t *input, const FLASH struct pool *c, int top,
                                            int left)
{
    const FLASH struct window *w = &c->window;
    const unsigned height = w->source.height, width = w->source.width;
    int32_t sum = 0, count = 0;
    int8_t largest = INT8_MIN;
    for (int rows = w->size.down, y = top; rows--; y++) {
        for (int taps = w->size.across, x = left; taps--; x++) {
            if ((unsigned)y < height && (unsigned)x < width) {
                int8_t value = input[(y * width + x) * (unsigned)w->source.channels];
                largest = larger(value, largest);
                sum += value;
                count++;
            }
        }
    }
    return c->is_average ? average(sum, count) : largest;
}

void pool(const int8_t *input, const FLASH void *constants, int8_t *output)
{
    const FLASH struct pool *c = constants;
    const FLASH struct window *w = &c->window;
    for (int rows = w->result.height, top = -w->padding.down; rows--; top += w->stride.down)
        for (int n = w->result.width, left = -w->padding.across; n--; left += w->stride.across)
            for (unsigned channel = 0; channel < (unsigned)w->source.channels; channel++)
                *output++ = clamped(pooled(input + channel, c, top, left), &c->ends);
}

void mean(const int8_t *input, const FLASH void *constants, int8_t *output)
{
    const FLASH struct {
        struct ends ends;
        int32_t outer, along, inner;
        struct multiplier multiplier;
    } *c = constants;
    const unsigned along = c->along, inner = c->inner;
    for (unsigned outer = c->outer; outer--; input += along * inner) {
        for (unsigned i = 0; i < inner; i++) {
            int32_t sum = 0;
            for (unsigned at = 0; at < along; at++)
                sum += input[at * inner + i] - (int)c->ends.given;
            *output++ = finished(sum, &c->multiplier, &c->ends);
        }
    }
}

void add(const int8_t *first, const int8_t *second, const FLASH void *constants, int8_t *output)
{
    const FLASH struct {
        struct ends ends;
        int32_t count, second_zero_point, unit;
        struct multiplier first, second, sum;
    } *c = constants;
    for (unsigned count = c->count; count--;) {
        int32_t a = scaled((*first++ - c->ends.given) * c->unit, &c->first);
        int32_t b = scaled((*second++ - c->second_zero_point) * c->unit, &c->second);
        *output++ = finished(a + b, &c->sum, &c->ends);
    }
}

/* 1 / (1 + x) for x from 0 to 1, both with 31 bits after the point: Newton's steps with 29. */
static int32_t reciprocal_of_one_plus(uint32_t x)
{
    int32_t half = (x + 0x80000000) >> 1;
    int32_t guess = 1515870810 + product(half, -1010580540); /* 48/17 - 32/17 half */
    for (uint8_t step = 0; step < 3; step++)
        guess += 4 * product(guess, ((int32_t)1 << 29) - product(half, guess));
    return chosen(if_below(guess, (int32_t)1 << 30), 2 * (uint32_t)guess, INT32_MAX);
}

/* In constant time, a look-up reads the whole table, since an address must not depend on data. */
#define LOOK_UP(result, table, index)                                                              \
    do {                                                                                           \
        const int32_t wanted = (index);                                                            \
        result = CONSTANT_TIME ? 0 : (table)[wanted];                                              \
        for (unsigned at = 0; CONSTANT_TIME && at < 256; at++)                                     \
            result |= (table)[at] & if_negative((wanted ^ at) - 1);                                \
    } while (0)

static int32_t largest_of(const int8_t *values, unsigned count, unsigned *best)
{
    int32_t largest = INT32_MIN;
    *best = 0;
    begin_turns(count);
    for (unsigned turn = 0; turn < count; turn++) {
        const unsigned i = take_turn(turn);
        CHALLENGE(largest, *best, values[i], i)
    }
    return largest;
}

void softmax(const int8_t *input, const FLASH void *constants, int8_t *output)
{
    const FLASH struct {
        struct ends ends;
        int32_t rows, classes, exponentials[256];
    } *c = constants;
    const unsigned classes = c->classes;
    for (unsigned rows = c->rows; rows--; input += classes, output += classes) {
        unsigned best;
        int32_t largest = largest_of(input, classes, &best), power;
        uint32_t total = 0;
        begin_turns(classes);
        for (unsigned turn = 0; turn < classes; turn++) {
            LOOK_UP(power, c->exponentials, largest - input[take_turn(turn)]);
            total += halved(power, 12);
        }
        /* The largest alone adds 2^19, so at most 12 steps bring the top bit into place. */
        int32_t left = 12;
        for (uint8_t step = 0; CONSTANT_TIME ? step < 12 : !(total & 0x80000000); step++) {
            int32_t is_short = ~if_negative(total);
            total += total & is_short;
            left += is_short;
        }
        int32_t share = reciprocal_of_one_plus(total - 0x80000000);
        begin_turns(classes);
        for (unsigned turn = 0; turn < classes; turn++) {
            const unsigned i = take_turn(turn);
            LOOK_UP(power, c->exponentials, largest - input[i]);
            int32_t chance = product(share, power);
            if (CONSTANT_TIME) {
                /* Never negative, so it rounds by the last bit that a shift drops. */
                chance >>= 22;
                for (uint8_t step = 0; step < 12; step++)
                    chance = chosen(if_negative(step - left), chance >> 1, chance);
            }
            chance = CONSTANT_TIME ? (chance + 1) >> 1 : halved(chance, 23 + left);
            output[i] = clamped(chance - 128, &c->ends);
        }
    }
}

void look_up(const int8_t *input, const FLASH void *constants, int8_t *output)
{
    const FLASH struct table *c = constants;
    for (unsigned i = 0; i < (unsigned)c->count; i++) {
        int8_t code;
        LOOK_UP(code, c->table, input[i] + 128);
        output[i] = code;
    }
}

unsigned argmax(const int8_t *values, unsigned count)
{
    unsigned best;
    largest_of(values, count, &best);
    return best;
}
