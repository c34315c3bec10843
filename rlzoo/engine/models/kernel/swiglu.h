// The activation inside an expert or a dense MLP.
#pragma once
#include "layers.h"

INLINE void swiglu(const float* gate, const float* up, float* inner) {
    UNROLLED for (int i = 0; i < INNER; i += LANES) at(inner + i) = at(gate + i) * sigmoid(at(gate + i)) * at(up + i);
}

// For an output that was multiplied by `scale`. `inner` holds the gradient, which gives way to the scaled values
// themselves. Returns the gradient of the scale.
INLINE float swiglu_backward(const float* gate, const float* up, float scale, float* inner, float* dgate, float* dup) {
    Sums dscale;
    UNROLLED for (int i = 0; i < INNER; i += LANES) {
        Vec open = sigmoid(at(gate + i)), silu = at(gate + i) * open, value = at(up + i), d = at(inner + i);
        dscale[i] = fma(d, silu * value, dscale[i]);
        at(inner + i) = scale * (silu * value);
        at(dgate + i) = scale * d * value * fma(silu, 1 - open, open);
        at(dup + i) = scale * d * silu;
    }
    return sum_lanes(dscale.folded())[0];
}
