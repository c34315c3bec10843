// The C interface that native.py calls.
#include <deque>
#include <memory>

#include "backward.h"
#include "decode.h"

// Sizes at which the working set stays in a core's own cache.
constexpr size_t CHUNK_TOKENS = 300;
constexpr int DECODE_ROWS = 128;

struct Tape {
    std::deque<Chunk> chunks;
    size_t used = 0;
};

static const Transposed& transposed_copy(const Tensors& weights) {
    static thread_local auto copy = std::make_unique<Transposed>();
    copy->fill(weights);
    return *copy;
}

extern "C" {

Tape* new_tape() { return new Tape; }
void free_tape(Tape* tape) { delete tape; }

// `hidden` gets a row for each response token. With a tape, `backward` may follow.
void forward(const Tensors* weights, const Sequences* batch, Tape* tape, float* hidden) {
    static thread_local Chunk scratch;
    const Transposed& transposed = transposed_copy(*weights);
    if (tape) tape->used = 0;
    for (int row = 0; row < batch->count;) {
        if (tape && tape->used == tape->chunks.size()) tape->chunks.emplace_back();
        Chunk& chunk = tape ? tape->chunks[tape->used++] : scratch;
        row = chunk.pack(*batch, row, CHUNK_TOKENS);
        forward_chunk(*weights, transposed, *batch, chunk, tape, hidden);
        hidden += chunk.predictors.size() * HIDDEN;
    }
    size_t stride = batch->width * LAYERS * TOP_K;
    for (int row = 1; row < batch->count; row++)
        if (Chunk::same_prompt(*batch, row))
            std::copy_n(batch->routes + (row - 1) * stride, batch->prompt_lengths[row] * LAYERS * TOP_K, batch->routes + row * stride);
}

void backward(const Tensors* weights, const Tensors* grads, const Tape* tape, const float* angles, const float* dhidden) {
    for (size_t i = 0; i < tape->used; i++) {
        backward_chunk(*weights, *grads, tape->chunks[i], angles, dhidden);
        dhidden += tape->chunks[i].predictors.size() * HIDDEN;
    }
}

void generate(const Tensors* weights, const Generation* job) {
    static thread_local Decoder decoder;
    const Transposed& transposed = transposed_copy(*weights);
    int stride = std::max<int>(1, DECODE_ROWS / job->group_size) * job->group_size;
    for (int first = 0; first < job->count; first += stride)
        decoder.run(*weights, transposed, *job, first, std::min<int>(stride, job->count - first));
}
}
