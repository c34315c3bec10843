// The gradient of forward.h, added to `grads`. `dstream` is the gradient of the residual stream.
#pragma once
#include "forward.h"

inline void experts_backward(int tokens, const LayerTensors& w, const LayerTensors& grads, const Activations& saved,
                             float* dstream) {
    static thread_local Buffer dslot_buffer, inner_buffer, dinner_buffer, dboth_buffer, gate_buffer, dgate_buffer,
        dlogit_buffer, dnormed_buffer;
    const Routing& routing = saved.routing;
    int count = tokens * TOP_K;
    float *dslots = dslot_buffer.reserve(count * HIDDEN), *dboth = dboth_buffer.reserve(count * 2 * INNER);
    float *inner = inner_buffer.reserve(count * INNER), *dinner = dinner_buffer.reserve(count * INNER);
    float *gates = gate_buffer.reserve(count), *dgates = dgate_buffer.reserve(count);
    for (int i = 0; i < count; i++) {
        copy<HIDDEN>(dslots + routing.slots[i] * HIDDEN, dstream + i / TOP_K * HIDDEN);
        gates[routing.slots[i]] = routing.gates[i];
    }
    for (int e = 0; e < EXPERTS; e++) {
        int first = routing.starts[e], rows = routing.starts[e + 1] - first, offset = e * HIDDEN * INNER;
        float* dexpert = dslots + first * HIDDEN;  // holds the output's gradient, then the input's
        linear<HIDDEN, INNER>(rows, dexpert, w.down + offset, dinner);
        for (int r = 0; r < rows; r++) {
            const float* both = routing.gate_up.data + (first + r) * 2 * INNER;
            float gate = gates[first + r], dgate = 0;
#pragma GCC unroll 1
#pragma GCC ivdep
            for (int i = 0; i < INNER; i++) {
                float open = sigmoid(both[i]), silu = both[i] * open, up = both[INNER + i], d = dinner[r * INNER + i];
                dgate += d * silu * up;
                inner[r * INNER + i] = gate * silu * up;
                dboth[r * 2 * INNER + i] = gate * d * up * (open + silu * (1 - open));
                dboth[r * 2 * INNER + INNER + i] = gate * d * silu;
            }
            dgates[first + r] = dgate;
        }
        weight_gradient<INNER, HIDDEN>(rows, dexpert, HIDDEN, inner, grads.down + offset);
        weight_gradient<HIDDEN, 2 * INNER>(rows, dboth, 2 * INNER, routing.inputs.data + first * HIDDEN, grads.gate_up + 2 * offset);
        linear<2 * INNER, HIDDEN>(rows, dboth, w.gate_up + 2 * offset, dexpert);
    }
    float *dlogits = dlogit_buffer.zeros(tokens * EXPERTS), *dnormed = dnormed_buffer.reserve(tokens * HIDDEN);
    for (int t = 0; t < tokens; t++) {
        float mean = 0;
        for (int i = t * TOP_K; i < (t + 1) * TOP_K; i++) mean += routing.gates[i] * dgates[routing.slots[i]];
        for (int i = t * TOP_K; i < (t + 1) * TOP_K; i++)
            dlogits[t * EXPERTS + routing.experts[i]] += routing.gates[i] * (dgates[routing.slots[i]] - mean);
    }
    weight_gradient<HIDDEN, EXPERTS>(tokens, dlogits, EXPERTS, saved.expert_normed.data, grads.router);
    linear<EXPERTS, HIDDEN>(tokens, dlogits, w.router, dnormed);
    for (int t = 0; t < tokens; t++) {
        for (int k = 0; k < TOP_K; k++) add_scaled<HIDDEN>(dnormed + t * HIDDEN, dslots + routing.slots[t * TOP_K + k] * HIDDEN);
        rms_norm_backward<HIDDEN>(saved.middle.data + t * HIDDEN, w.expert_norm, dnormed + t * HIDDEN, dstream + t * HIDDEN, grads.expert_norm);
    }
}

// From the gradient of the attention's output to those of the rotated Q and K, and of V (in dqkv).
inline void attend_backward(const Chunk& chunk, const Activations& saved, const float* dattended, float* dqk, float* dqkv) {
    static thread_local Context context;
    static thread_local Buffer keys, value_blocks, dscores, dkeys, dvalues;
    for (const Segment& segment : chunk.segments)
        for (int kv = 0; kv < KV_HEADS; kv++) {
            context.gather(segment, saved, kv);
            int count = context.count, padded = context.padded, rows = segment.length;
            keys.reserve(count * HEAD), value_blocks.zeros(padded * HEAD), dscores.reserve(rows * padded);
            dkeys.zeros(count * HEAD), dvalues.zeros(count * HEAD);
            for (int p = 0; p < count; p++) {
                copy<HEAD>(keys.data + p * HEAD, saved.qk.data + segment.token_at(p) * (QUERY + KEY) + QUERY + kv * HEAD);
                store_transposed(value_blocks.data, p, context.values.data + p * HEAD);
            }
            for (int h = kv * (HEADS / KV_HEADS); h < (kv + 1) * (HEADS / KV_HEADS); h++) {
                int query = segment.start * (QUERY + KEY) + h * HEAD;
                const float* dout = dattended + segment.start * QUERY + h * HEAD;
                context.weigh(segment, saved.qk.data + query);
                against_blocks(rows, {dout, QUERY, 1}, value_blocks.data, padded, dscores.data);
                for (int i = 0; i < rows; i++) {
                    Vec *d = (Vec*)(dscores.data + i * padded), *weight = (Vec*)(context.weights.data + i * padded);
                    float mean = dot<HEAD>(dout + i * QUERY, saved.attended.data + (segment.start + i) * QUERY + h * HEAD);
                    for (int j = 0; j < padded / LANES; j++) d[j] = weight[j] * (d[j] - mean) * (1 / std::sqrt((float)HEAD));
                }
                matmul<HEAD>(rows, count, {dscores.data, padded, 1}, keys.data, HEAD, dqk + query, QUERY + KEY);
                matmul<HEAD, true>(count, rows, {dscores.data, 1, padded}, saved.qk.data + query, QUERY + KEY, dkeys.data, HEAD);
                matmul<HEAD, true>(count, rows, {context.weights.data, 1, padded}, dout, QUERY, dvalues.data, HEAD);
            }
            for (int p = 0; p < count; p++) {
                int token = segment.token_at(p);
                add_scaled<HEAD>(dqk + token * (QUERY + KEY) + QUERY + kv * HEAD, dkeys.data + p * HEAD);
                add_scaled<HEAD>(dqkv + token * QKV + QUERY + KEY + kv * HEAD, dvalues.data + p * HEAD);
            }
        }
}

inline void attention_backward(const Chunk& chunk, const float* angles, const LayerTensors& w, const LayerTensors& grads,
                               const Activations& saved, float* dstream) {
    static thread_local Buffer dattended_buffer, dqk_buffer, dqkv_buffer, dnormed_buffer;
    int tokens = chunk.ids.size();
    float *dattended = dattended_buffer.reserve(tokens * QUERY), *dnormed = dnormed_buffer.zeros(tokens * HIDDEN);
    float *dqk = dqk_buffer.zeros(tokens * (QUERY + KEY)), *dqkv = dqkv_buffer.zeros(tokens * QKV);
    weight_gradient<QUERY, HIDDEN>(tokens, dstream, HIDDEN, saved.attended.data, grads.o);
    linear<HIDDEN, QUERY>(tokens, dstream, w.o, dattended);
    attend_backward(chunk, saved, dattended, dqk, dqkv);
    for (int t = 0; t < tokens; t++)
        for (int h = 0; h < HEADS + KV_HEADS; h++) {
            float* dhead = dqk + t * (QUERY + KEY) + h * HEAD;
            rotate(dhead, angles + chunk.positions[t] * HEAD, -1);
            rms_norm_backward<HEAD>(saved.qkv.data + t * QKV + h * HEAD, h < HEADS ? w.q_norm : w.k_norm, dhead,
                                    dqkv + t * QKV + h * HEAD, h < HEADS ? grads.q_norm : grads.k_norm);
        }
    const float* normed = saved.attention_normed.data;
    weight_gradient<HIDDEN, QUERY>(tokens, dqkv, QKV, normed, grads.q);
    weight_gradient<HIDDEN, KEY>(tokens, dqkv + QUERY, QKV, normed, grads.k);
    weight_gradient<HIDDEN, KEY>(tokens, dqkv + QUERY + KEY, QKV, normed, grads.v);
    matmul<HIDDEN, true>(tokens, QUERY, {dqkv, QKV, 1}, w.q, HIDDEN, dnormed, HIDDEN);
    matmul<HIDDEN, true>(tokens, KEY, {dqkv + QUERY, QKV, 1}, w.k, HIDDEN, dnormed, HIDDEN);
    matmul<HIDDEN, true>(tokens, KEY, {dqkv + QUERY + KEY, QKV, 1}, w.v, HIDDEN, dnormed, HIDDEN);
    for (int t = 0; t < tokens; t++)
        rms_norm_backward<HIDDEN>(saved.input.data + t * HIDDEN, w.attention_norm, dnormed + t * HIDDEN, dstream + t * HIDDEN, grads.attention_norm);
}

inline void backward_chunk(const Tensors& weights, const Tensors& grads, const Chunk& chunk, const float* angles,
                           const float* dhidden) {
    static thread_local Buffer stream_buffer;
    int tokens = chunk.ids.size();
    float* dstream = stream_buffer.zeros(tokens * HIDDEN);
    for (int token : chunk.predictors) {
        rms_norm_backward<HIDDEN>(chunk.output.data + token * HIDDEN, weights.final_norm, dhidden, dstream + token * HIDDEN, grads.final_norm);
        dhidden += HIDDEN;
    }
    for (int l = LAYERS - 1; l >= 0; l--) {
        experts_backward(tokens, weights.layers[l], grads.layers[l], chunk.layers[l], dstream);
        attention_backward(chunk, angles, weights.layers[l], grads.layers[l], chunk.layers[l], dstream);
    }
    for (int t = 0; t < tokens; t++) add_scaled<HIDDEN>(grads.embedding + chunk.ids[t] * HIDDEN, dstream + t * HIDDEN);
}
