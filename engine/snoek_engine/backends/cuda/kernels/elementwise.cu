// One expression over broadcast tensors. BODY reads operand i with `read(i, type)`, and returns.

struct Operands { const void* address[OPERANDS]; };

KERNEL elementwise(RESULT* y, Operands operands, Nest<1 + OPERANDS> nest, i64 count) {
    const unsigned first = blockIdx.x * blockDim.x * EACH + threadIdx.x;
    RESULT results[EACH];
    i64 places[EACH];
    // All loads come before any store, so that they overlap.
    UNROLL for (int i = 0; i < EACH; i++) {
        i64 at[1 + OPERANDS];
        nest.locate(min(first + i * blockDim.x, (unsigned)count - 1), at);
#define read(operand, type) ((const type*)operands.address[operand])[at[1 + operand]]
        places[i] = at[0], results[i] = [&]() -> RESULT { BODY }();
    }
    UNROLL for (int i = 0; i < EACH; i++)
        if (first + i * blockDim.x < count) y[places[i]] = results[i];
}
