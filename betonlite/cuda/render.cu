// Render a recipe from RGB pixels: crop, resize as Pillow does, flip and normalise.
// NVRTC has no standard headers, so nothing is included.

typedef long long i64;
typedef unsigned char u8;

enum { NEAREST, BILINEAR, BICUBIC };
enum { UINT8, FLOAT32, FLOAT16, BFLOAT16 };

// CROP in _waves.py.
struct Crop {
    const u8* corner;
    i64 pitch, height, width, flip;
    i64 number;  // in the batch
    u8* region;  // what nvJPEG is to write, around the crop
    i64 region_bytes;
};

// One output value's filter along one axis. Tap t lies `offset + t * slope` from its centre.
struct Taps {
    int first, count;
    float offset, slope;
};

__device__ int nearest_source(int output, int length, int size) {
    i64 doubled = (2LL * output + 1) * length;
    if (doubled % (2 * size)) return (int)(doubled / (2 * size));
    // On a tie Pillow's answer comes from the rounding errors of a running sum.
    double scale = (double)length / size, centre = scale / 2;
    for (int step = 0; step < output; step++) centre += scale;
    return (int)centre;
}

__device__ Taps taps_of(int output, int length, int size, int interpolation) {
    if (length == size) return {output, 1, 0.0f, 0.0f};
    if (interpolation == NEAREST) return {nearest_source(output, length, size), 1, 0.0f, 0.0f};
    // The filter widens when shrinking, which is what antialiases.
    double scale = (double)length / size, widening = scale > 1 ? scale : 1, centre = (output + 0.5) * scale;
    int first = (int)(centre - interpolation * widening + 0.5), stop = (int)(centre + interpolation * widening + 0.5);
    first = first < 0 ? 0 : first;
    stop = stop > length ? length : stop;
    float slope = 1.0f / (float)widening;
    return {first, stop - first, (float)(first + 0.5 - centre) * slope, slope};
}

__device__ float weight_of(Taps taps, int tap, int interpolation) {
    float x = fabsf(fmaf((float)tap, taps.slope, taps.offset));
    if (interpolation != BICUBIC) return fmaxf(1.0f - x, 0.0f);
    if (x < 1.0f) return (1.5f * x - 2.5f) * x * x + 1.0f;  // Keys' cubic, with a = -0.5
    return x < 2.0f ? ((2.5f - 0.5f * x) * x - 4.0f) * x + 2.0f : 0.0f;
}

__device__ float level_of(float value) { return fminf(fmaxf(floorf(value + 0.5f), 0.0f), 255.0f); }

// Shift right, rounding to nearest and ties to even.
__device__ unsigned round_off(unsigned bits, int dropped) {
    return (bits + (bits >> dropped & 1) + (1u << (dropped - 1)) - 1) >> dropped;
}

__device__ unsigned short float16_bits(float value) {
    unsigned sign = __float_as_uint(value) >> 16 & 0x8000, size = __float_as_uint(fabsf(value));
    // Adding 0.5 rounds to a multiple of 2^-24, the unit of a subnormal float16.
    if (size < (127u - 14) << 23) return sign | (__float_as_uint(fabsf(value) + 0.5f) - 0x3F000000);
    unsigned half = round_off(size - ((127u - 15) << 23), 13);
    return sign | (half < 0x7C00 ? half : 0x7C00);
}

// A thread for each output pixel, and `blocks_each` blocks for each crop. `batch` is (B, height, width, 3).
extern "C" __global__ void render(const Crop* crops, i64 blocks_each, void* batch, i64 height, i64 width, i64 element,
                                  i64 interpolation, float mean0, float mean1, float mean2, float scale0, float scale1,
                                  float scale2) {
    Crop crop = crops[blockIdx.x / (unsigned)blocks_each];
    unsigned pixel = blockIdx.x % (unsigned)blocks_each * blockDim.x + threadIdx.x;
    if (pixel >= height * width) return;
    int y = pixel / (unsigned)width, x = pixel % (unsigned)width;
    Taps down = taps_of(y, crop.height, height, interpolation);
    Taps across = taps_of(crop.flip ? width - 1 - x : x, crop.width, width, interpolation);

    float across_total = 0.0f, down_total = 0.0f, sums[3] = {0.0f, 0.0f, 0.0f};
    for (int tap = 0; tap < across.count; tap++) across_total += weight_of(across, tap, interpolation);
    float across_scale = 1.0f / across_total;
    for (int row = 0; row < down.count; row++) {
        const u8* levels = crop.corner + (down.first + row) * crop.pitch + 3 * across.first;
        float line[3] = {0.0f, 0.0f, 0.0f};
        for (int tap = 0; tap < across.count; tap++) {
            float weight = weight_of(across, tap, interpolation);
            for (int c = 0; c < 3; c++) line[c] = fmaf((float)levels[3 * tap + c], weight, line[c]);
        }
        // Pillow rounds to levels between its two passes.
        float weight = weight_of(down, row, interpolation);
        for (int c = 0; c < 3; c++) sums[c] = fmaf(level_of(line[c] * across_scale), weight, sums[c]);
        down_total += weight;
    }

    float means[3] = {mean0, mean1, mean2}, scales[3] = {scale0, scale1, scale2}, down_scale = 1.0f / down_total;
    for (int c = 0; c < 3; c++) {
        i64 at = 3 * (crop.number * height * width + pixel) + c;
        float level = level_of(sums[c] * down_scale), value = (level - means[c]) * scales[c];
        if (element == UINT8) ((u8*)batch)[at] = (u8)level;
        else if (element == FLOAT32) ((float*)batch)[at] = value;
        else if (element == FLOAT16) ((unsigned short*)batch)[at] = float16_bits(value);
        else ((unsigned short*)batch)[at] = round_off(__float_as_uint(value), 16);
    }
}

// nvJPEG has been seen to skip an image and report success. So both ends of each region get a mark, which decoding
// must overwrite. An image that happens to equal the mark is merely decoded again.
enum { MARK_BYTES = 12 };

__device__ u8 mark_byte(int at) { return (u8)(151 * at + 29); }

extern "C" __global__ void set_marks(const Crop* crops, i64 count) {
    unsigned number = blockIdx.x * blockDim.x + threadIdx.x;
    if (number >= count) return;
    u8 *head = crops[number].region, *tail = head + crops[number].region_bytes - MARK_BYTES;
    for (int at = 0; at < MARK_BYTES; at++) head[at] = tail[at] = mark_byte(at);
}

extern "C" __global__ void find_marks(const Crop* crops, i64 count, u8* is_marked) {
    unsigned number = blockIdx.x * blockDim.x + threadIdx.x;
    if (number >= count) return;
    const u8 *head = crops[number].region, *tail = head + crops[number].region_bytes - MARK_BYTES;
    bool has_head = true, has_tail = true;
    for (int at = 0; at < MARK_BYTES; at++) {
        has_head &= head[at] == mark_byte(at);
        has_tail &= tail[at] == mark_byte(at);
    }
    is_marked[number] = has_head || has_tail;
}
