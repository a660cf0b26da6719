/* A CRC is a polynomial, with x^0 in its top bit. Appending n bytes multiplies it by x^(8n). */
#include "base/checksum.h"

#define POLYNOMIAL 0x82f63b78U
#define X_TO_THE(power) (0x80000000U >> (power))

static uint32_t multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;
    for (; a != 0; a <<= 1) {
        product ^= (a & X_TO_THE(0)) != 0 ? b : 0;
        b = (b >> 1) ^ ((b & 1) != 0 ? POLYNOMIAL : 0);
    }
    return product;
}

uint32_t checksum_factor(uint64_t bytes)
{
    uint32_t factor = X_TO_THE(0);
    for (uint32_t square = X_TO_THE(8); bytes != 0; bytes >>= 1, square = multiply(square, square))
        if ((bytes & 1) != 0)
            factor = multiply(factor, square);
    return factor;
}

uint32_t checksum_join(uint32_t first, uint32_t second, uint32_t factor)
{
    return multiply(first, factor) ^ second;
}
