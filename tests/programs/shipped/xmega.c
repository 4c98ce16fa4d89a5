/* An XMEGA application on avr-libc's start-up code. `network.h` has the weights. */
#include <avr/io.h>
#include <avr/wdt.h>

#include "network.h"

float features[40], scores[2];

__attribute__((noinline)) void clock_init(void)
{
    OSC.CTRL |= OSC_XOSCEN_bm;
    while (!(OSC.STATUS & OSC_XOSCRDY_bm)) {}
}

__attribute__((noinline)) long log_result(void) { return PORTA.IN + 1; }

__attribute__((noinline)) RESULT classify(void)
{
    for (int c = 0; c < 2; c++)
        scores[c] = bias1[c];
    for (int h = 0; h < 24; h++) {
        float sum = bias0[h];
        wdt_reset();
        for (int i = 0; i < 40; i++)
            sum += features[i] * weights0[40 * h + i];
        for (int c = 0; c < 2 && sum > 0; c++)
            scores[c] += sum * weights1[24 * c + h];
    }
    PORTA.OUT = log_result();
    return scores[1] > scores[0];
}

int main(void)
{
    clock_init();
    __asm__ volatile("sleep");
    for (;;) {
#ifndef UNCALLED
        PORTA.OUT = classify();
#endif
    }
}
