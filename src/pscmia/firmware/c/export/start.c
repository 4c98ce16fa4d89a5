/* A model that pscmia exported: its kernels, its weights, then the functions of the header. */
#include "pscmia_model.h"

#define KERNEL static __attribute__((unused))

/* On an AVR no C object may exceed 32,767 bytes, and constants would be copied into RAM. */
#ifdef __AVR__
#define WEIGHTS(name, ...)                                                                         \
    __asm__(".pushsection .progmem.data, \"a\"\n" #name ": .byte " #__VA_ARGS__ "\n.popsection");  \
    extern const FLASH int8_t name[]
#else
#define WEIGHTS(name, ...) KERNEL const int8_t name[] __attribute__((aligned(4))) = {__VA_ARGS__}
#endif
