// Softmax, layer norm and reductions. A block takes one row.

// The same as `across`, over the whole block.
template <class Combine> __device__ float across_block(float value, int from, Combine combine) {
    __shared__ float warps[1024];
    warps[threadIdx.x] = across(value, from, 32, combine);
    __syncthreads();
    value = warps[threadIdx.x % 32];
    for (int i = threadIdx.x % 32 + 32; i < blockDim.x; i += 32) value = combine(value, warps[i]);
    __syncthreads();
    return value;
}

#define EACH_COLUMN for (i64 i = threadIdx.x; i < columns; i += blockDim.x)

KERNEL softmax(const float* x, float* y, i64 columns) {
    x += blockIdx.x * columns, y += blockIdx.x * columns;
    float top = -INF, total = 0;
    EACH_COLUMN top = larger(top, x[i]);
    top = across_block(top, 1, Largest());
    EACH_COLUMN total += expf(x[i] - top);
    total = across_block(total, 1, Sum());
    EACH_COLUMN y[i] = expf(x[i] - top) / total;
}

KERNEL layer_norm(
    const float* x, float* y, const float* scale, const float* bias, i64 columns, double epsilon
) {
    x += blockIdx.x * columns, y += blockIdx.x * columns;
    float sum = 0, squares = 0;
    EACH_COLUMN sum += x[i];
    const float mean = across_block(sum, 1, Sum()) / columns;
    EACH_COLUMN squares += (x[i] - mean) * (x[i] - mean);
    const float factor = 1 / sqrtf(across_block(squares, 1, Sum()) / columns + (float)epsilon);
    EACH_COLUMN y[i] = (x[i] - mean) * factor * scale[i] + (bias ? bias[i] : 0);
}

// y[outer][inner] from x[outer][count][inner]. A block takes `width` of the inner positions.
KERNEL reduce(const float* x, float* y, i64 count, i64 inner, i64 width, i64 largest, double divisor) {
    const unsigned blocks = (inner + width - 1) / width, outer = blockIdx.x / blocks;
    const i64 column = blockIdx.x % blocks * width + threadIdx.x % width;
    auto combine = [=](float a, float b) { return largest ? larger(a, b) : a + b; };
    float value = largest ? -INF : 0;
    for (i64 i = threadIdx.x / width; i < count && column < inner; i += blockDim.x / width)
        value = combine(value, x[(outer * count + i) * inner + column]);
    value = across_block(value, width, combine);
    if (threadIdx.x < width && column < inner) y[outer * inner + column] = value / (float)divisor;
}

// The largest value and the largest negated one, neither under 0: y[0][block] and y[1][block].
KERNEL extremes(const float* x, float* y, i64 count) {
    float high = 0, low = 0;
    for (i64 i = thread_index(); i < count; i += gridDim.x * blockDim.x)
        high = larger(high, x[i]), low = larger(low, -x[i]);
    high = across_block(high, 1, Largest()), low = across_block(low, 1, Largest());
    if (threadIdx.x == 0) y[blockIdx.x] = high, y[gridDim.x + blockIdx.x] = low;
}

// From those, DynamicQuantizeLinear's scale and zero point. A thread takes each block's.
KERNEL level_range(const float* x, float* scale, float* zero) {
    const float high = across_block(x[threadIdx.x], 1, Largest());
    const float low = across_block(x[blockDim.x + threadIdx.x], 1, Largest());
    const float step = high + low == 0 ? 1 : (high + low) / 255;
    if (threadIdx.x == 0) *scale = step, *zero = zero_if_nan(clip(rintf(low / step), 0, 255));
}
