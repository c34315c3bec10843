// The learner's forward pass. Padding is never computed, and a group's prompt is computed once.
#pragma once
#include "layers.h"

struct Sequences {
    int64_t count, width;  // ids are [count, width]: prompt, response, padding
    const int64_t *ids, *prompt_lengths, *lengths;
    const float* angles;    // [width, HEAD]
    const uint8_t* replay;  // [count, width, LAYERS, TOP_K], or null
    uint8_t* routes;        // the same shape; written
};

// A run of tokens that attends to a prompt (none, if it is the prompt) and to itself.
struct Segment {
    int prompt_start, prompt_length, start, length;
    int token_at(int position) const {
        return position < prompt_length ? prompt_start + position : start + position - prompt_length;
    }
};

struct Activations {
    Buffer input, attention_normed, qkv, qk, attended, middle, expert_normed;
    Routing routing;
};

// Some whole groups, with all that the backward pass needs of them.
struct Chunk {
    std::vector<Segment> segments;
    std::vector<int> ids, positions, cells;  // by token; a cell is an index into Sequences::ids
    std::vector<int> predictors;             // by response token, the token that predicts it
    Activations layers[LAYERS];
    Buffer output;

    void append(const Sequences& batch, int row, int from, int to, Segment prompt) {
        segments.push_back({prompt.start, prompt.length, (int)ids.size(), to - from});
        for (int position = from; position < to; position++) {
            cells.push_back(row * batch.width + position);
            ids.push_back(batch.ids[cells.back()]);
            positions.push_back(position);
        }
    }

    // Takes rows from `row` on, up to the first new prompt past `budget` tokens. Returns the next row.
    int pack(const Sequences& batch, int row, size_t budget) {
        segments.clear(), ids.clear(), positions.clear(), cells.clear(), predictors.clear();
        Segment prompt{};
        for (; row < batch.count; row++) {
            int prompt_length = batch.prompt_lengths[row], length = batch.lengths[row];
            if (ids.empty() || !same_prompt(batch, row)) {
                if (ids.size() >= budget) break;
                append(batch, row, 0, prompt_length, {});
                prompt = segments.back();
            }
            for (int t = 0; t < length; t++) predictors.push_back(t ? ids.size() + t - 1 : prompt.start + prompt_length - 1);
            if (length > 1) append(batch, row, prompt_length, prompt_length + length - 1, prompt);
        }
        return row;
    }

    static bool same_prompt(const Sequences& batch, int row) {
        size_t length = batch.prompt_lengths[row], here = row * batch.width, above = here - batch.width;
        constexpr size_t ROUTE = LAYERS * TOP_K;
        return batch.prompt_lengths[row] == batch.prompt_lengths[row - 1] &&
               !std::memcmp(batch.ids + here, batch.ids + above, length * 8) &&
               (!batch.replay || !std::memcmp(batch.replay + here * ROUTE, batch.replay + above * ROUTE, length * ROUTE));
    }
};

// One key-value head of one segment, gathered so that plain matrix products apply.
struct Context {
    Buffer key_blocks, values, weights;
    int count, padded;

    void gather(const Segment& segment, const Activations& saved, int kv_head) {
        count = segment.prompt_length + segment.length, padded = whole_blocks(count);
        key_blocks.zeros(padded * HEAD), values.reserve(count * HEAD), weights.reserve(segment.length * padded);
        for (int position = 0; position < count; position++) {
            int token = segment.token_at(position);
            store_transposed(key_blocks.data, position, saved.qk.data + token * (QUERY + KEY) + QUERY + kv_head * HEAD);
            copy<HEAD>(values.data + position * HEAD, saved.qkv.data + token * QKV + QUERY + KEY + kv_head * HEAD);
        }
    }

    void weigh(const Segment& segment, const float* queries) {
        against_blocks(segment.length, {queries, QUERY + KEY, 1}, key_blocks.data, padded, weights.data);
        for (int i = 0; i < segment.length; i++)
            softmax(weights.data + i * padded, segment.prompt_length + i + 1, padded, 1 / std::sqrt((float)HEAD));
    }
};

inline void attend(const Chunk& chunk, Activations& saved) {
    static thread_local Context context;
    float* attended = saved.attended.reserve(chunk.ids.size() * QUERY);
    for (const Segment& segment : chunk.segments)
        for (int h = 0; h < HEADS; h++) {
            if (h % (HEADS / KV_HEADS) == 0) context.gather(segment, saved, h / (HEADS / KV_HEADS));
            context.weigh(segment, saved.qk.data + segment.start * (QUERY + KEY) + h * HEAD);
            matmul<HEAD>(segment.length, context.count, {context.weights.data, context.padded, 1}, context.values.data,
                         HEAD, attended + segment.start * QUERY + h * HEAD, QUERY);
        }
}

// Writes the final hidden state of each predictor. Without `keep`, the layers share one set of buffers.
inline void forward_chunk(const Tensors& weights, const Transposed& transposed, const Sequences& batch, Chunk& chunk,
                          bool keep, float* hidden) {
    static thread_local Buffer logit_buffer;
    int tokens = chunk.ids.size();
    float *stream = chunk.output.reserve(tokens * HIDDEN), *logits = logit_buffer.reserve(tokens * EXPERTS);
    for (int t = 0; t < tokens; t++) copy<HIDDEN>(stream + t * HIDDEN, weights.embedding + chunk.ids[t] * HIDDEN);
    for (int l = 0; l < LAYERS; l++) {
        const LayerTensors& w = weights.layers[l];
        Activations& saved = chunk.layers[keep ? l : 0];
        if (keep) std::copy_n(stream, tokens * HIDDEN, saved.input.reserve(tokens * HIDDEN));
        float* normed = saved.attention_normed.reserve(tokens * HIDDEN);
        float *qkv = saved.qkv.reserve(tokens * QKV), *qk = saved.qk.reserve(tokens * (QUERY + KEY));
        for (int t = 0; t < tokens; t++) rms_norm<HIDDEN>(stream + t * HIDDEN, w.attention_norm, normed + t * HIDDEN);
        linear<HIDDEN, QKV>(tokens, normed, transposed.layers[l].qkv, qkv);
        for (int t = 0; t < tokens; t++)
            norm_and_rotate(qkv + t * QKV, w, batch.angles + chunk.positions[t] * HEAD, qk + t * (QUERY + KEY));
        attend(chunk, saved);
        linear<QUERY, HIDDEN, true>(tokens, saved.attended.data, transposed.layers[l].o, stream);

        if (keep) std::copy_n(stream, tokens * HIDDEN, saved.middle.reserve(tokens * HIDDEN));
        normed = saved.expert_normed.reserve(tokens * HIDDEN);
        for (int t = 0; t < tokens; t++) rms_norm<HIDDEN>(stream + t * HIDDEN, w.expert_norm, normed + t * HIDDEN);
        linear<HIDDEN, EXPERTS>(tokens, normed, transposed.layers[l].router, logits);
        Routing& routing = saved.routing;
        routing.choose(tokens, logits);
        for (int i = 0; i < tokens * TOP_K; i++) {
            size_t cell = ((size_t)chunk.cells[i / TOP_K] * LAYERS + l) * TOP_K + i % TOP_K;
            if (batch.replay) routing.experts[i] = batch.replay[cell];
            batch.routes[cell] = routing.experts[i];
        }
        routing.sort_and_gate(tokens, logits);
        mix_experts(tokens, normed, transposed, l, routing, {23, 0, 0}, stream);
    }
    for (int token : chunk.predictors) {
        rms_norm<HIDDEN>(stream + token * HIDDEN, weights.final_norm, hidden);
        hidden += HIDDEN;
    }
}
