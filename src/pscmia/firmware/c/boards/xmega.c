/* The CW308 ATxmega128D4: USARTC0 on PC3 and PC2, the trigger on PA0. */
#include "board.h"

/* Named as in Atmel's header, against which a test checks them. */
#define CCP 0x0034
#define CCP_IOREG_gc 0xd8
#define CLK_CTRL 0x0040
#define CLK_SCLKSEL_XOSC_gc 0x03
#define OSC_CTRL 0x0050
#define OSC_XOSCEN_bm 0x08
#define OSC_STATUS 0x0051
#define OSC_XOSCRDY_bm 0x08
#define OSC_XOSCCTRL 0x0052
#define OSC_XOSCSEL_EXTCLK_gc 0x00
#define PORTA_DIRSET 0x0601
#define PORTA_OUTSET 0x0605
#define PORTA_OUTCLR 0x0606
#define PORTC_DIRSET 0x0641
#define PORTC_OUTSET 0x0645
#define PIN0_bm 0x01
#define PIN3_bm 0x08
#define USARTC0_DATA 0x08a0
#define USARTC0_STATUS 0x08a1
#define USART_DREIF_bm 0x20
#define USART_RXCIF_bm 0x80
#define USARTC0_CTRLB 0x08a4
#define USART_TXEN_bm 0x08
#define USART_RXEN_bm 0x10
#define USARTC0_CTRLC 0x08a5
#define USART_CHSIZE_8BIT_gc 0x03
#define USARTC0_BAUDCTRLA 0x08a6

enum { CYCLES_PER_BIT = 32 };

#define REGISTER(address) (*(volatile uint8_t *)(address))

void board_start(void)
{
    REGISTER(OSC_XOSCCTRL) = OSC_XOSCSEL_EXTCLK_gc;
    REGISTER(OSC_CTRL) |= OSC_XOSCEN_bm;
    while (!(REGISTER(OSC_STATUS) & OSC_XOSCRDY_bm)) {
    }
    /* The key unlocks the clock for four cycles, which a compiler cannot be trusted to meet. */
    __asm__ volatile("out %0, %1\n\tsts %2, %3"
                     :
                     : "n"(CCP), "r"((uint8_t)CCP_IOREG_gc), "n"(CLK_CTRL),
                       "r"((uint8_t)CLK_SCLKSEL_XOSC_gc)
                     : "memory");
    /* The internal oscillator would only add noise. */
    REGISTER(OSC_CTRL) = OSC_XOSCEN_bm;

    REGISTER(PORTA_DIRSET) = PIN0_bm;
    REGISTER(PORTC_OUTSET) = PIN3_bm;
    REGISTER(PORTC_DIRSET) = PIN3_bm;

    REGISTER(USARTC0_BAUDCTRLA) = CYCLES_PER_BIT / 16 - 1;
    REGISTER(USARTC0_CTRLC) = USART_CHSIZE_8BIT_gc;
    REGISTER(USARTC0_CTRLB) = USART_RXEN_bm | USART_TXEN_bm;
}

uint8_t board_receive(void)
{
    while (!(REGISTER(USARTC0_STATUS) & USART_RXCIF_bm))
        MARK(mark_waiting);
    return REGISTER(USARTC0_DATA);
}

void board_send(uint8_t byte)
{
    while (!(REGISTER(USARTC0_STATUS) & USART_DREIF_bm)) {
    }
    REGISTER(USARTC0_DATA) = byte;
}

void board_raise_trigger(void)
{
    REGISTER(PORTA_OUTSET) = PIN0_bm;
}

void board_lower_trigger(void)
{
    REGISTER(PORTA_OUTCLR) = PIN0_bm;
}
