// The gradient of forward.h, added to `grads`. `dstream` is the gradient of the residual stream.
#pragma once
#include "forward.h"

inline void backward_chunk(const Tensors& weights, const Tensors& grads, const Chunk& chunk, const float* angles,
                           const float* dhidden, ProjectedWords& dwords) {
    static thread_local Buffer stream_buffer;
    int count = chunk.tokens.size();
    float* dstream = stream_buffer.zeros(count * HIDDEN);
    for (size_t i = 0; i < chunk.predictors.size(); i++) add_scaled<HIDDEN>(dstream + chunk.predictors[i] * HIDDEN, dhidden + i * HIDDEN);
    rms_norm_backward<HIDDEN, false>(count, chunk.stream.data, weights.final_norm, dstream, dstream, grads.final_norm);
    for (int l = LAYERS - 1; l >= 0; l--) {
        mlp_backward(count, weights.layers[l], grads.layers[l], chunk.mlp[l], dstream);
        attention_backward(chunk.tokens, angles, weights.layers[l], grads.layers[l], chunk.attention[l], l ? nullptr : &dwords, dstream);
    }
    for (int t = 0; t < count; t++) add_scaled<HIDDEN>(grads.embedding + chunk.tokens.ids[t] * HIDDEN, dstream + t * HIDDEN);
}

inline void backward_words(const Tensors& weights, const Tensors& grads, const ProjectedWords& d) {
    for (int id = 0; id < VOCAB; id += BLOCK)
        project_backward(std::min(BLOCK, VOCAB - id), weights.embedding + id * HIDDEN, weights.layers[0], grads.layers[0],
                         d.q + id * QUERY, d.k + id * KEY, d.v + id * KEY, grads.embedding + id * HIDDEN);
}
