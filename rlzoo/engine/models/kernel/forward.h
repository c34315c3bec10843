// The whole model's forward pass. Padding is never computed, and a beginning that sequences share is computed once.
#pragma once
#include "attention.h"
#if EXPERTS
#include "experts.h"
#else
#include "dense.h"
#endif

// One set of weights, laid out for the forward pass.
struct Prepared {
    LayerMatrices layers[LAYERS];
    ProjectedWords words;
    Tensors weights;
    Format narrow, wide;  // for the projections' inputs; for the router's and the head's

    void fill(const Tensors& from, Format narrow_format, Format wide_format) {
        weights = from, narrow = narrow_format, wide = wide_format;
        for (int l = LAYERS - 1; l >= 0; l--) layers[l].fill(weights.layers[l]);
        for (int id = 0; id < VOCAB; id += BLOCK)
            project(std::min(BLOCK, VOCAB - id), weights.embedding + id * HIDDEN, weights.layers[0], layers[0], narrow,
                    words.q + id * QUERY, words.k + id * KEY, words.v + id * KEY);
    }
};

struct Pass {
    Tokens tokens;
    AttentionSaved attention[LAYERS];
    MlpSaved mlp[LAYERS];
    Buffer stream;

    // With `cached` places, keys and values outlast the call. With `keep`, so does all that the backward pass needs.
    void run(const Prepared& model, const float* angles, bool replay, bool keep, size_t cached = 0) {
        stream.reserve(tokens.size() * HIDDEN), tokens.routes.resize(tokens.size() * ROUTE), tokens.cut();
        for (int t = 0; t < tokens.size(); t++) copy<HIDDEN>(stream.data + t * HIDDEN, model.weights.embedding + tokens.ids[t] * HIDDEN);
        for (int l = 0; l < LAYERS; l++) {
            const LayerTensors& w = model.weights.layers[l];
            AttentionSaved& saved = attention[keep || cached ? l : 0];
            saved.kv.reserve((cached ? cached : tokens.size()) * KV);
            attention_forward(tokens, angles, w, model.layers[l], l ? nullptr : &model.words, model.narrow, keep, saved, stream.data);
            mlp_forward(tokens, l, replay, w, model.layers[l], model.narrow, model.wide, keep, mlp[keep ? l : 0], stream.data);
        }
    }
};

struct Sequences {
    int64_t count, width;  // ids are [count, width]: prompt, response, padding
    const int64_t *ids, *prompt_lengths, *lengths;
    const float* angles;    // [width, HEAD]
    const uint8_t* replay;  // [count, width, LAYERS, TOP_K], or null
    uint8_t* routes;        // the same shape; written, unless the model is dense

    int inputs(int row) const { return prompt_lengths[row] + std::max<int>(lengths[row] - 1, 0); }

    // How many positions two rows begin with in common.
    int shared(int row, int other) const {
        int position = 0, most = std::min(inputs(row), inputs(other));
        for (size_t a = row * width, b = other * width; position < most; position++, a++, b++)
            if (ids[a] != ids[b] || (replay && std::memcmp(replay + a * ROUTE, replay + b * ROUTE, ROUTE))) break;
        return position;
    }
};

// Some whole rows of a batch.
struct Chunk : Pass {
    std::vector<int> predictors;  // by response token, the token that predicts it

    // Takes rows from `first` on, up to the first new prompt past `budget` tokens. Returns the next row.
    int pack(const Sequences& batch, int first, int budget) {
        constexpr int LOOK_BACK = 16;
        tokens.clear(), tokens.paths.clear(), tokens.routes.clear(), predictors.clear();
        int width = tokens.width = padded(batch.width), row = first;
        for (; row < batch.count; row++) {
            int shared = 0, source = row;
            for (int other = std::max(first, row - LOOK_BACK); other < row; other++)
                if (int common = batch.shared(row, other); common > shared) shared = common, source = other;
            if (tokens.size() >= (shared < batch.prompt_lengths[row] ? budget : 2 * budget)) break;
            tokens.paths.resize(tokens.paths.size() + width);
            int* path = &tokens.paths[(row - first) * width];
            std::copy_n(&tokens.paths[(source - first) * width], shared, path);
            size_t start = row * batch.width;
            for (int p = shared; p < batch.inputs(row); p++) path[p] = tokens.add(batch.ids[start + p], p, row - first);
            // Attention reads whole vectors, and then masks what lies past the token.
            std::fill(path + batch.inputs(row), path + width, path[0]);
            if (batch.replay)
                tokens.routes.insert(tokens.routes.end(), batch.replay + (start + shared) * ROUTE, batch.replay + (start + batch.inputs(row)) * ROUTE);
            predictors.insert(predictors.end(), path + batch.prompt_lengths[row] - 1, path + batch.prompt_lengths[row] - 1 + batch.lengths[row]);
        }
        return row;
    }

    // Writes the routes of rows [first, last), and the final hidden state of each predictor.
    void report(const Prepared& model, const Sequences& batch, int first, int last, float* hidden) const {
        for (int row = first; row < last; row++)
            for (int p = 0; EXPERTS && p < batch.inputs(row); p++)
                std::memcpy(batch.routes + (row * batch.width + p) * ROUTE, &tokens.routes[tokens.paths[(row - first) * tokens.width + p] * ROUTE], ROUTE);
        for (size_t i = 0; i < predictors.size(); i++) copy<HIDDEN>(hidden + i * HIDDEN, stream.data + predictors[i] * HIDDEN);
        rms_norm<HIDDEN>(predictors.size(), hidden, model.weights.final_norm, hidden);
    }
};
