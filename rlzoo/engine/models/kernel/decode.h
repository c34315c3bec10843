// The sampler's path: one token at a time over a key-value cache, with rounded activations.
#pragma once
#include "forward.h"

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
    const uint64_t* keys;  // [count / group_size], for the jitter
    const float* quantiles;
    float jitter, temperature;
    Format narrow, wide;  // for the projections; for the router and the head

    Generation rows(int64_t first, int64_t most) const {
        Generation part = *this;
        part.count = std::min(most, count - first);
        part.ids += first * width, part.prompt_lengths += first, part.lengths += first;
        part.logp += first * max_tokens, part.routes += first * width * ROUTE, part.keys += first / group_size;
        if (uniforms) part.uniforms += first * max_tokens;
        if (all_logp) part.all_logp += first * max_tokens * VOCAB;
        return part;
    }
};

// Responses that have been alike so far share one token at each step, and one place in the cache.
struct Decoder : Pass {
    struct Response {
        int row, token;  // the token is the one whose output predicts the response's next
        uint64_t key;    // that token's
    };
    std::vector<Response> going;
    Buffer head, logits, masses;
    std::vector<float> totals;
    std::vector<int> last_child, earlier_sibling;

    int* path(int row) { return &tokens.paths[(size_t)row * tokens.width]; }

    // Runs each prompt once, and leaves in `stream` one row for each: its last token's.
    void prefill(const Prepared& model, const Generation& job) {
        tokens.clear(), going.clear(), tokens.decoding = false;
        for (int row = 0; row < job.count; row++) {
            int leader = row - row % job.group_size;
            std::fill_n(path(row), tokens.width, leader * job.width);
            for (int p = 0; p < job.prompt_lengths[row]; p++) {
                path(row)[p] += p;
                if (row != leader) continue;
                int id = job.ids[row * job.width + p];
                tokens.keys.push_back(Jitter::key_after(p ? tokens.keys.back() : job.keys[row / job.group_size], id));
                tokens.add(id, p, row);
            }
            going.push_back({row, tokens.size() - 1, tokens.keys.back()});
        }
        run(model, job.angles, false, false, job.count * job.width);
        for (auto& [row, token, key] : going) {
            int length = job.prompt_lengths[row], group = row / job.group_size;
            if (EXPERTS) std::copy_n(&tokens.routes[(token + 1 - length) * ROUTE], length * ROUTE, job.routes + row * job.width * ROUTE);
            if (row % job.group_size == 0) copy<HIDDEN>(stream.data + group * HIDDEN, stream.data + token * HIDDEN);
            token = group;
        }
    }

    // The distribution that each of the first `count` rows of `stream` predicts.
    void predict(const Prepared& model, int count, float temperature) {
        rms_norm<HIDDEN>(count, stream.data, model.weights.final_norm, stream.data);
        round_rows<HIDDEN>(count, stream.data, model.wide);
        linear<HIDDEN, VOCAB>(count, stream.data, head.data, logits.data);
        round_rows<VOCAB>(count, logits.data, model.wide);
        totals.resize(padded(count));
        log_softmax<VOCAB>(count, logits.data, temperature, masses.data, totals.data());
    }

    int draw(int token, float uniform) const {
        const float* mass = masses.data + token * VOCAB;
        float left = uniform * totals[token];
        int v = 0;
        for (; v < VOCAB - MOST_LANES; v += MOST_LANES) {
            Sums sums;
            UNROLLED for (int i = 0; i < MOST_LANES; i += LANES) sums[i] = at(mass + v + i);
            float sum = sum_lanes(sums.folded())[0];
            if (sum > left) break;
            left -= sum;
        }
        for (; v < VOCAB; v++)
            if ((left -= mass[v]) < 0) return v;
        return std::max_element(mass, mass + VOCAB) - mass;  // rounding left a sliver over
    }

    // The token that feeds `id` after `parent`, added unless another response has done so.
    Response child(Response from, int id, int position, int place) {
        auto [row, parent, key] = from;
        int token = last_child[parent];
        while (token >= 0 && tokens.ids[token] != id) token = earlier_sibling[token];
        if (token < 0) {
            token = tokens.add(id, position, row), tokens.keys.push_back(Jitter::key_after(key, id));
            earlier_sibling[token] = last_child[parent], last_child[parent] = token;
        }
        path(row)[position] = tokens.rows[token] == row ? place : tokens.path(token)[position];
        return {row, token, tokens.keys[token]};
    }

    void generate(const Prepared& model, const Generation& job) {
        tokens.width = padded(job.width), tokens.paths.resize(job.count * tokens.width);
        logits.reserve(job.count * VOCAB), masses.reserve(job.count * VOCAB), earlier_sibling.resize(job.count);
        transpose<VOCAB, HIDDEN>(model.weights.head, head.reserve(VOCAB * HIDDEN));
        tokens.jitter = {job.quantiles, job.jitter};
        prefill(model, job), tokens.decoding = true;
        for (int t = 0, count = job.count / job.group_size; t < job.max_tokens; t++, count = tokens.size()) {
            predict(model, count, job.temperature);
            tokens.clear(), last_child.assign(count, -1);
            size_t kept = 0;
            for (Response response : going) {
                int row = response.row, parent = response.token, position = job.prompt_lengths[row] + t;
                size_t cell = row * job.max_tokens + t;
                int64_t& id = job.ids[row * job.width + position];
                if (job.uniforms) id = draw(parent, job.uniforms[cell]), job.lengths[row] = t + 1;
                job.logp[cell] = logits.data[parent * VOCAB + id];
                if (job.all_logp) copy<VOCAB>(job.all_logp + cell * VOCAB, logits.data + parent * VOCAB);
                if (t + 1 < job.max_tokens && (job.uniforms ? !job.stops[id] : t + 1 < job.lengths[row]))
                    going[kept++] = child(response, id, position, row * job.width + position);
            }
            going.resize(kept);
            if (going.empty()) break;
            run(model, job.angles, false, false, job.count * job.width);
            for (auto [row, token, key] : going)
                if (EXPERTS) std::memcpy(job.routes + (row * job.width + job.prompt_lengths[row] + t) * ROUTE, &tokens.routes[token * ROUTE], ROUTE);
        }
    }
};
