/* The CW308 STM32F303: USART1 on PA9 and PA10, the trigger on PA12. */
#include "board.h"

/* Named PERIPHERAL_REGISTER and PERIPHERAL_REGISTER_FIELD as in ST's SVD file, against which a
 * test checks them. A field is given by its lowest bit. */
#define RCC_CR 0x40021000
#define RCC_CR_HSION 0
#define RCC_CR_HSEON 16
#define RCC_CR_HSERDY 17
#define RCC_CR_HSEBYP 18
#define RCC_CFGR 0x40021004
#define RCC_CFGR_SW 0
#define RCC_CFGR_SWS 2
#define RCC_AHBENR 0x40021014
#define RCC_AHBENR_IOPAEN 17
#define RCC_APB2ENR 0x40021018
#define RCC_APB2ENR_USART1EN 14
#define GPIOA_MODER 0x48000000
#define GPIOA_MODER_MODER9 18
#define GPIOA_MODER_MODER10 20
#define GPIOA_MODER_MODER12 24
#define GPIOA_BSRR 0x48000018
#define GPIOA_BSRR_BS12 12
#define GPIOA_BSRR_BR12 28
#define GPIOA_AFRH 0x48000024
#define GPIOA_AFRH_AFRH9 4
#define GPIOA_AFRH_AFRH10 8
#define USART1_CR1 0x40013800
#define USART1_CR1_UE 0
#define USART1_CR1_RE 2
#define USART1_CR1_TE 3
#define USART1_CR3 0x40013808
#define USART1_CR3_OVRDIS 12
#define USART1_BRR 0x4001380c
#define USART1_ISR 0x4001381c
#define USART1_ISR_RXNE 5
#define USART1_ISR_TXE 7
#define USART1_RDR 0x40013824
#define USART1_TDR 0x40013828

enum { CLOCK_HSE = 1, MODE_OUTPUT = 1, MODE_ALTERNATE = 2, FUNCTION_USART1 = 7 };
enum { CYCLES_PER_BIT = 32 };

#define REGISTER(address) (*(volatile uint32_t *)(address))

void board_start(void)
{
    /* The bypass can be set only while the oscillator is off. Flash needs no wait state. */
    REGISTER(RCC_CR) |= 1u << RCC_CR_HSEBYP;
    REGISTER(RCC_CR) |= 1u << RCC_CR_HSEON;
    while (!(REGISTER(RCC_CR) >> RCC_CR_HSERDY & 1)) {
    }
    REGISTER(RCC_CFGR) |= CLOCK_HSE << RCC_CFGR_SW;
    while ((REGISTER(RCC_CFGR) >> RCC_CFGR_SWS & 3) != CLOCK_HSE) {
    }
    /* The internal oscillator would only add noise. */
    REGISTER(RCC_CR) &= ~(1u << RCC_CR_HSION);

    REGISTER(RCC_AHBENR) |= 1u << RCC_AHBENR_IOPAEN;
    REGISTER(RCC_APB2ENR) |= 1u << RCC_APB2ENR_USART1EN;
    (void)REGISTER(RCC_APB2ENR); /* A peripheral wakes a few cycles after its clock. */
    REGISTER(GPIOA_AFRH) |=
        FUNCTION_USART1 << GPIOA_AFRH_AFRH9 | FUNCTION_USART1 << GPIOA_AFRH_AFRH10;
    REGISTER(GPIOA_MODER) |= MODE_ALTERNATE << GPIOA_MODER_MODER9 |
                             MODE_ALTERNATE << GPIOA_MODER_MODER10 |
                             MODE_OUTPUT << GPIOA_MODER_MODER12;

    REGISTER(USART1_BRR) = CYCLES_PER_BIT;
    /* Otherwise a byte that arrives during an inference would block the receiver. */
    REGISTER(USART1_CR3) = 1u << USART1_CR3_OVRDIS;
    REGISTER(USART1_CR1) = 1u << USART1_CR1_UE | 1u << USART1_CR1_RE | 1u << USART1_CR1_TE;
}

uint8_t board_receive(void)
{
    while (!(REGISTER(USART1_ISR) >> USART1_ISR_RXNE & 1))
        MARK(mark_waiting);
    return REGISTER(USART1_RDR);
}

void board_send(uint8_t byte)
{
    while (!(REGISTER(USART1_ISR) >> USART1_ISR_TXE & 1)) {
    }
    REGISTER(USART1_TDR) = byte;
}

void board_raise_trigger(void)
{
    REGISTER(GPIOA_BSRR) = 1u << GPIOA_BSRR_BS12;
}

void board_lower_trigger(void)
{
    REGISTER(GPIOA_BSRR) = 1u << GPIOA_BSRR_BR12;
}
