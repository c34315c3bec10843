// What a dense model has in place of experts.h: one MLP, for every token.
#pragma once
#include "swiglu.h"

struct MlpSaved {
    Buffer input, gate, up;
};

// stream += the MLP's output.
OUTLINED void mlp_forward(Tokens& tokens, int, bool, const LayerTensors& w, const LayerMatrices& m, Format narrow, Format,
                          bool keep, MlpSaved& saved, float* stream) {
    alignas(64) float normed[BLOCK * HIDDEN], inner[BLOCK * INNER];
    int count = tokens.size();
    saved.gate.reserve((keep ? count : BLOCK) * INNER), saved.up.reserve((keep ? count : BLOCK) * INNER);
    if (keep) std::copy_n(stream, count * HIDDEN, saved.input.reserve(count * HIDDEN));
    for (int first = 0; first < count; first += BLOCK, stream += BLOCK * HIDDEN) {
        int rows = std::min(BLOCK, count - first), offset = keep ? first * INNER : 0;
        float *gate = saved.gate.data + offset, *up = saved.up.data + offset;
        rms_norm<HIDDEN>(rows, stream, w.mlp_norm, normed);
        round_rows<HIDDEN>(rows, normed, narrow);
        linear<HIDDEN, INNER>(rows, normed, m.gate, gate), linear<HIDDEN, INNER>(rows, normed, m.up, up);
        for (int i = 0; i < rows * INNER; i += INNER) swiglu(gate + i, up + i, inner + i);
        round_rows<INNER>(rows, inner, narrow);
        linear<INNER, HIDDEN, true>(rows, inner, m.down, stream);
    }
}

OUTLINED void mlp_backward(int count, const LayerTensors& w, const LayerTensors& grads, const MlpSaved& saved, float* dstream) {
    alignas(64) float normed[BLOCK * HIDDEN], inner[BLOCK * INNER], dgate[BLOCK * INNER], dup[BLOCK * INNER];
    for (int first = 0; first < count; first += BLOCK, dstream += BLOCK * HIDDEN) {
        int rows = std::min(BLOCK, count - first);
        const float *input = saved.input.data + first * HIDDEN, *gate = saved.gate.data + first * INNER, *up = saved.up.data + first * INNER;
        linear<HIDDEN, INNER>(rows, dstream, w.down, inner, {gate, (size_t)rows * INNER});
        for (int i = 0; i < rows * INNER; i += INNER) swiglu_backward(gate + i, up + i, 1, inner + i, dgate + i, dup + i);
        weight_gradient<INNER, HIDDEN>(rows, dstream, inner, grads.down, {input, (size_t)rows * HIDDEN});
        rms_norm<HIDDEN>(rows, input, w.mlp_norm, normed);
        weight_gradient<HIDDEN, INNER>(rows, dgate, normed, grads.gate), weight_gradient<HIDDEN, INNER>(rows, dup, normed, grads.up);
        float* dnormed = normed;
        linear<INNER, HIDDEN>(rows, dgate, w.gate, dnormed), linear<INNER, HIDDEN, true>(rows, dup, w.up, dnormed);
        rms_norm_backward<HIDDEN>(rows, input, w.mlp_norm, dnormed, dstream, grads.mlp_norm);
    }
}
