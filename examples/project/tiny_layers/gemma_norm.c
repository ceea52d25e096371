#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static float widen(uint16_t code) {
  const uint32_t bits = (uint32_t)code << 16;
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

static uint16_t narrow(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return x != x ? 0x7fff : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// An RMS norm whose gain is 1 + weight. `count` elements of bfloat16, in rows of `width`.
void gemma_norm(const uint16_t* x, const uint16_t* weight, uint16_t* out, size_t count,
                size_t width, double eps) {
  for (size_t row = 0; row < count; row += width) {
    double squares = 0;
    for (size_t i = 0; i < width; ++i) squares += (double)widen(x[row + i]) * widen(x[row + i]);
    const double scale = 1 / sqrt(squares / (double)width + eps);
    for (size_t i = 0; i < width; ++i) {
      out[row + i] = narrow((float)(widen(x[row + i]) * scale * (1.0 + widen(weight[i]))));
    }
  }
}
