// The sampler's path: one token at a time over a key-value cache, with rounded activations.
#pragma once
#include <numeric>

#include "layers.h"

struct Generation {
    int64_t count, width, group_size, max_tokens;
    int64_t* ids;  // [count, width]: the prompts on entry, with the responses after them on return
    const int64_t* prompt_lengths;
    int64_t* lengths;       // written; read instead where `uniforms` is null
    const float* uniforms;  // [count, max_tokens]; null scores the responses already in `ids`
    const uint8_t* stops;   // [VOCAB]
    const float* angles;
    float* logp;      // [count, max_tokens]
    float* all_logp;  // [count, max_tokens, VOCAB], or null
    uint8_t* routes;  // [count, width, LAYERS, TOP_K]
    float temperature;
    Format narrow, wide;  // for the projections; for the router and the head
};

struct Decoder {
    Buffer cache, stream, normed, qkv, attended, router_logits, logits, weights_row, head;
    Routing routing;
    int capacity;

    // One head's keys (transposed), followed by its values.
    float* cached(int row, int layer, int kv_head) {
        return cache.data + ((size_t)(row * LAYERS + layer) * KV_HEADS + kv_head) * 2 * capacity * HEAD;
    }

    void attend(int row, int position, int layer, const LayerTensors& w, const float* angles, const float* projected, float* out) {
        float qk[QUERY + KEY];
        norm_and_rotate(projected, w, angles + position * HEAD, qk);
        for (int kv = 0; kv < KV_HEADS; kv++) {
            float* keys = cached(row, layer, kv);
            store_transposed(keys, position, qk + QUERY + kv * HEAD);
            copy<HEAD>(keys + (capacity + position) * HEAD, projected + QUERY + KEY + kv * HEAD);
        }
        int padded = whole_blocks(position + 1);
        for (int h = 0; h < HEADS; h++) {
            const float* keys = cached(row, layer, h / (HEADS / KV_HEADS));
            against_blocks(1, {qk + h * HEAD, 0, 1}, keys, padded, weights_row.data);
            softmax(weights_row.data, position + 1, padded, 1 / std::sqrt((float)HEAD));
            matmul<HEAD>(1, position + 1, {weights_row.data, 0, 1}, keys + capacity * HEAD, HEAD, out + h * HEAD, 0);
        }
    }

    // Feeds each of `rows` its token at positions[row], and leaves the residual stream in `stream`.
    void advance(const Tensors& weights, const Transposed& transposed, const Generation& job, const std::vector<int>& rows,
                 const std::vector<int>& positions) {
        int count = rows.size();
        auto cell = [&](int i) { return (size_t)rows[i] * job.width + positions[rows[i]]; };
        auto normalise = [&](const float* weight, Format format) {
            for (int i = 0; i < count; i++) rms_norm<HIDDEN>(stream.data + i * HIDDEN, weight, normed.data + i * HIDDEN);
            round_rows<HIDDEN>(count, normed.data, format);
        };
        for (int i = 0; i < count; i++) copy<HIDDEN>(stream.data + i * HIDDEN, weights.embedding + job.ids[cell(i)] * HIDDEN);
        for (int l = 0; l < LAYERS; l++) {
            const LayerTensors& w = weights.layers[l];
            normalise(w.attention_norm, job.narrow);
            linear<HIDDEN, QKV>(count, normed.data, transposed.layers[l].qkv, qkv.data);
            for (int i = 0; i < count; i++)
                attend(rows[i], positions[rows[i]], l, w, job.angles, qkv.data + i * QKV, attended.data + i * QUERY);
            round_rows<QUERY>(count, attended.data, job.narrow);
            linear<QUERY, HIDDEN, true>(count, attended.data, transposed.layers[l].o, stream.data);

            normalise(w.expert_norm, job.wide);
            linear<HIDDEN, EXPERTS>(count, normed.data, transposed.layers[l].router, router_logits.data);
            routing.choose(count, router_logits.data);
            routing.sort_and_gate(count, router_logits.data);
            for (int i = 0; i < count * TOP_K; i++) job.routes[(cell(i / TOP_K) * LAYERS + l) * TOP_K + i % TOP_K] = routing.experts[i];
            normalise(w.expert_norm, job.narrow);
            mix_experts(count, normed.data, transposed, l, routing, job.narrow, stream.data);
        }
        normalise(weights.final_norm, job.wide);
    }

    // Runs each prompt but for its last token, once, and hands the result to the rest of its group.
    void prefill(const Tensors& weights, const Transposed& transposed, const Generation& job, int first, int count,
                 std::vector<int>& positions) {
        std::vector<int> rows;
        for (int position = 0;; position++) {
            rows.clear();
            for (int row = 0; row < count; row += job.group_size)
                if (position < job.prompt_lengths[first + row] - 1) rows.push_back(row), positions[row] = position;
            if (rows.empty()) break;
            advance(weights, transposed, job, rows, positions);
        }
        for (int row = 0; row < count; row++) {
            int done = positions[row] = job.prompt_lengths[first + row] - 1, leader = row - row % job.group_size;
            if (row == leader) continue;
            std::copy_n(job.routes + leader * job.width * LAYERS * TOP_K, done * LAYERS * TOP_K, job.routes + row * job.width * LAYERS * TOP_K);
            for (int l = 0; l < LAYERS; l++)
                for (int kv = 0; kv < KV_HEADS; kv++) {
                    std::copy_n(cached(leader, l, kv), whole_blocks(done) * HEAD, cached(row, l, kv));
                    std::copy_n(cached(leader, l, kv) + capacity * HEAD, done * HEAD, cached(row, l, kv) + capacity * HEAD);
                }
        }
    }

    // Turns logits into log-probs in place, and returns the token at `uniform` of the distribution.
    static int sample(float* row, float temperature, float uniform) {
        float top = row[0], total = 0, mass[VOCAB];
        for (int v = 1; v < VOCAB; v++) top = row[v] > top ? row[v] : top;
        for (int v = 0; v < VOCAB; v++) total += mass[v] = fast_exp(row[v] = (row[v] - top) / temperature);
        float normaliser = std::log(total), left = uniform * total;
        for (int v = 0; v < VOCAB; v++) row[v] -= normaliser;
        for (int v = 0; v < VOCAB; v++)
            if ((left -= mass[v]) < 0) return v;
        return std::max_element(mass, mass + VOCAB) - mass;  // rounding left a sliver over
    }

    // Generates rows [first, first + count) of `job`, which must be whole groups.
    void run(const Tensors& weights, const Transposed& transposed, Generation job, int first, int count) {
        capacity = whole_blocks(job.width);
        cache.reserve((size_t)count * LAYERS * KEY * 2 * capacity), weights_row.reserve(capacity);
        stream.reserve(count * HIDDEN), normed.reserve(count * HIDDEN), qkv.reserve(count * QKV);
        attended.reserve(count * QUERY), router_logits.reserve(count * EXPERTS), logits.reserve(count * VOCAB);
        transpose<VOCAB, HIDDEN>(weights.head, head.reserve(VOCAB * HIDDEN), VOCAB);
        job.ids += first * job.width, job.routes += first * job.width * LAYERS * TOP_K;

        std::vector<int> rows(count), positions(count);
        std::iota(rows.begin(), rows.end(), 0);
        prefill(weights, transposed, job, first, count, positions);
        for (int t = 0; t < job.max_tokens && !rows.empty(); t++) {
            advance(weights, transposed, job, rows, positions);
            linear<HIDDEN, VOCAB>(rows.size(), normed.data, head.data, logits.data);
            round_rows<VOCAB>(rows.size(), logits.data, job.wide);
            size_t going = 0;
            for (size_t i = 0; i < rows.size(); i++) {
                int row = rows[i];
                size_t cell = (size_t)(first + row) * job.max_tokens + t;
                float* logp = logits.data + i * VOCAB;
                int64_t& token = job.ids[row * job.width + ++positions[row]];
                int drawn = sample(logp, job.temperature, job.uniforms ? job.uniforms[cell] : 0);
                if (job.uniforms) token = drawn, job.lengths[first + row] = t + 1;
                job.logp[cell] = logp[token];
                if (job.all_logp) copy<VOCAB>(job.all_logp + cell * VOCAB, logp);
                if (job.uniforms ? !job.stops[token] : t + 1 < job.lengths[first + row]) rows[going++] = row;
            }
            rows.resize(going);
        }
    }
};
