// The C interface that native.py calls.
#include <deque>
#include <memory>

#include "backward.h"
#include "decode.h"
#include "head.h"

// Larger batches read the weights less often, and smaller ones keep their activations in a core's own cache.
constexpr int CHUNK_TOKENS = 700, DECODE_ROWS = 128;

struct Tape {
    std::deque<Chunk> chunks;
    size_t used = 0;
};

static const Prepared& prepare(const Tensors& weights, Format narrow, Format wide) {
    static thread_local auto model = std::make_unique<Prepared>();
    model->fill(weights, narrow, wide);
    return *model;
}

static bool in_range(const int64_t* values, int64_t count, uint64_t limit) {
    int outside = 0;
    for (int64_t i = 0; i < count; i++) outside |= (uint64_t)values[i] >= limit;
    return !outside;
}

// Memory is indexed by the inputs, so a call refuses bad ones. native.py has the words for each fault.
enum Fault { NONE, IDS, LENGTHS, REPLAY };

extern "C" {

Tape* new_tape() { return new Tape; }
void free_tape(Tape* tape) { delete tape; }

// `hidden` gets a row for each response token. With a tape, `backward` may follow.
Fault forward(const Tensors* weights, const Sequences* batch, Tape* tape, float* hidden) {
    static thread_local Chunk scratch;
    int64_t cells = batch->count * batch->width, total = 0;
    if (!in_range(batch->ids, cells, VOCAB)) return IDS;
    for (int row = 0; row < batch->count; total += batch->lengths[row++])
        if (batch->prompt_lengths[row] < 1 || batch->lengths[row] < 0 || batch->prompt_lengths[row] + batch->lengths[row] > batch->width)
            return LENGTHS;
    uint8_t highest = 0;
    for (int64_t i = 0; batch->replay && i < cells * ROUTE; i++) highest = std::max(highest, batch->replay[i]);
    if (batch->replay && highest >= EXPERTS) return REPLAY;

    const Prepared& model = prepare(*weights, EXACT, EXACT);
    int budget = 1 + total / std::max<int64_t>(1, (total + CHUNK_TOKENS / 2) / CHUNK_TOKENS);
    if (tape) tape->used = 0;
    for (int first = 0, last; first < batch->count; first = last) {
        if (tape && tape->used == tape->chunks.size()) tape->chunks.emplace_back();
        Chunk& chunk = tape ? tape->chunks[tape->used++] : scratch;
        last = chunk.pack(*batch, first, std::max(budget, CHUNK_TOKENS / 2));
        chunk.run(model, batch->angles, batch->replay, tape);
        chunk.report(model, *batch, first, last, hidden);
        hidden += chunk.predictors.size() * HIDDEN;
    }
    return NONE;
}

void backward(const Tensors* weights, const Tensors* grads, const Tape* tape, const float* angles, const float* dhidden) {
    static thread_local Buffer buffer;
    ProjectedWords& dwords = *(ProjectedWords*)buffer.zeros(sizeof(ProjectedWords) / 4);
    for (size_t i = 0; i < tape->used; i++) {
        backward_chunk(*weights, *grads, tape->chunks[i], angles, dhidden, dwords);
        dhidden += tape->chunks[i].predictors.size() * HIDDEN;
    }
    backward_words(*weights, *grads, dwords);
}

Fault generate(const Tensors* weights, const Generation* job) {
    static thread_local Decoder decoder;
    if (!in_range(job->ids, job->count * job->width, VOCAB)) return IDS;
    for (int row = 0; row < job->count; row++)
        if (job->prompt_lengths[row] < 1 || job->prompt_lengths[row] + job->max_tokens > job->width) return LENGTHS;
    const Prepared& model = prepare(*weights, job->narrow, job->wide);
    int stride = std::max<int>(1, DECODE_ROWS / job->group_size) * job->group_size;
    for (int first = 0; first < job->count; first += stride) decoder.generate(model, job->rows(first, stride));
    return NONE;
}

Fault score(const Scoring* job, float* logp, float* entropy) {
    if (!in_range(job->wanted, job->count * job->columns, VOCAB)) return IDS;
    score_forward(*job, logp, entropy);
    return NONE;
}

void score_gradient(const Scoring* job, const float* entropy, const float* dlogp, const float* dentropy, float* dhidden, float* dhead) {
    score_backward(*job, entropy, dlogp, dentropy, dhidden, dhead);
}
}
