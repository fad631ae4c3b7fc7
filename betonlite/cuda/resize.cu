// Resize crops of RGB pixels as Pillow does, across and then down; pad, flip and normalise them. The weights come
// from Pillow's own sequence of double operations, and the rest is in integers, so every level equals Pillow's.
// The three kernels run in turn.

#include "grid.cuh"

enum { NEAREST, BILINEAR, BICUBIC };  // Each is also its filter's radius.
enum { UINT8, FLOAT32, FLOAT16, BFLOAT16 };
enum { WEIGHT_BITS = 22 };

// This is the record OUTPUT in _resize.py. It holds what the crops of one view have in common.
struct Output {
    i64 height, width, element, interpolation;
    i64 fill[3];  // The colour of the padding.
    float means[3], scales[3];
};

// How one axis is resized: `length` source pixels become `size`, the first of which lies at `place` in the output.
// The crop holds only the source pixels that are needed, and starts after `skipped` of them.
struct Axis {
    int skipped, length, size, place;
};

// This is the record CROP in _resize.py.
struct Crop {
    const u8* corner;  // The top left pixel of the crop, whose rows lie `pitch` bytes apart.
    i64 pitch, height, width, flip;
    Axis axes[2];  // These are the rows, and then the columns.
    const Output* output;
    void* destination;  // One image of the batch, (output height, output width, 3).
    int* across_taps;
    int* down_taps;
    u8* half_done;  // Scratch for the result of the first pass, (height, output width, 3).
};

// The filters of `size` outputs along one axis. Each of their parts is an array by output, so a warp reads it at once.
struct Taps {
    int* memory;
    i64 size;

    __device__ int& first(int output) const { return memory[output]; }
    __device__ int& count(int output) const { return memory[size + output]; }
    __device__ int& weight(int output, int tap) const { return memory[(2 + tap) * size + output]; }
};

// Return the source pixel under the centre of an output pixel, when `length` pixels are resized to `size`.
__device__ inline int nearest_source(int output, int length, int size) {
    const i64 doubled = (2LL * output + 1) * length;
    if (doubled % (2 * size) != 0) return doubled / (2 * size);
    // On a tie Pillow's answer comes from the rounding errors of a running sum.
    const double scale = double(length) / size;
    double centre = scale / 2;
    for (int step = 0; step < output; step++) centre += scale;
    return centre;
}

__device__ inline double filter(int interpolation, double offset) {
    const double x = fabs(offset);
    if (interpolation == BILINEAR) return x < 1 ? 1 - x : 0;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;  // This is Keys' cubic, with a = -0.5.
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// Fill in the filter of one output pixel. That of a pixel of padding has no taps.
__device__ inline void set_taps(Taps taps, int output, Axis axis, int interpolation) {
    const int length = axis.length;
    const int resized = output - axis.place;
    if (resized < 0 || resized >= axis.size) {
        taps.first(output) = 0;
        taps.count(output) = 0;
        return;
    }
    if (length == axis.size || interpolation == NEAREST) {
        taps.first(output) = nearest_source(resized, length, axis.size) - axis.skipped;
        taps.count(output) = 1;
        taps.weight(output, 0) = 1 << WEIGHT_BITS;
        return;
    }
    // The filter widens when shrinking, which is what antialiases.
    const double scale = double(length) / axis.size;
    const double widening = scale < 1 ? 1 : scale;
    const double radius = interpolation * widening;
    const double slope = 1 / widening;
    const double centre = (resized + 0.5) * scale;
    const int first = larger(int(centre - radius + 0.5), 0);
    const int count = smaller(int(centre + radius + 0.5), length) - first;
    taps.first(output) = first - axis.skipped;
    taps.count(output) = count;

    double total = 0;
    for (int tap = 0; tap < count; tap++) total += filter(interpolation, (first + tap - centre + 0.5) * slope);
    for (int tap = 0; tap < count; tap++) {
        const double weight = filter(interpolation, (first + tap - centre + 0.5) * slope) / total;
        taps.weight(output, tap) = int(weight * (1 << WEIGHT_BITS) + (weight < 0 ? -0.5 : 0.5));
    }
}

// A thread block takes one axis of one crop.
extern "C" __global__ void find_taps(const Crop* crops) {
    const Crop& crop = crops[blockIdx.x / 2];
    const bool is_down = blockIdx.x % 2;
    const Taps taps = is_down ? Taps{crop.down_taps, crop.output->height} : Taps{crop.across_taps, crop.output->width};
    for (int output = threadIdx.x; output < taps.size; output += blockDim.x) {
        set_taps(taps, output, crop.axes[!is_down], crop.output->interpolation);
    }
}

struct Pixel {
    int levels[3];
};

// Filter the line of pixels that starts at `line`, and whose pixels lie `step` bytes apart.
__device__ inline Pixel apply_taps(Taps taps, int output, const u8* line, i64 step, const i64* fill) {
    const int half = 1 << (WEIGHT_BITS - 1);  // A sum starts from this, so that the shift at its end rounds.
    const int count = taps.count(output);
    if (count == 0) return {{int(fill[0]), int(fill[1]), int(fill[2])}};
    const u8* source = line + taps.first(output) * step;
    Pixel pixel = {{half, half, half}};
#pragma unroll 1  // Most filters have two to four taps, and unrolling for more costs them time.
    for (int tap = 0; tap < count; tap++, source += step) {
        const int weight = taps.weight(output, tap);
        for (int channel = 0; channel < 3; channel++) pixel.levels[channel] += source[channel] * weight;
    }
    for (int& level : pixel.levels) level = clamp(level >> WEIGHT_BITS, 0, 255);
    return pixel;
}

// A thread block takes one tile of `half_done`.
extern "C" __global__ void resize_across(const Crop* crops, i64 count, const i64* starts) {
    const Assignment own = find_assignment(starts, count);
    const Crop crop = crops[own.item];
    const Taps taps = {crop.across_taps, crop.output->width};
    const TileColumn tile = find_tile_column(own.block, crop.height, taps.size);
    const int unflipped_x = crop.flip ? (taps.size - 1 - tile.x) : tile.x;
    for (int y = tile.first_y; y < tile.end_y; y += TILE_ROW_STEP) {
        const Pixel pixel = apply_taps(taps, unflipped_x, crop.corner + y * crop.pitch, 3, crop.output->fill);
        u8* target = crop.half_done + 3 * (y * taps.size + tile.x);
        for (int channel = 0; channel < 3; channel++) target[channel] = pixel.levels[channel];
    }
}

// Shift right, rounding to nearest and ties to even.
__device__ inline u32 round_off(u32 bits, int dropped) {
    return (bits + ((bits >> dropped) & 1) + (1u << (dropped - 1)) - 1) >> dropped;
}

// Round a float32, whose exponent has a bias of 127, to a float16, whose exponent has a bias of 15.
__device__ inline u16 float16_bits(float value) {
    const u32 smallest_normal = (127u - 14) << 23;  // These are the float32 bits of 2^-14.
    const u32 one_half = 0x3F000000;                // These are the float32 bits of 0.5.
    const u32 infinity = 0x7C00;                    // These are float16 bits.
    const u32 sign = (__float_as_uint(value) >> 16) & 0x8000;
    const u32 magnitude = __float_as_uint(fabsf(value));
    // Adding 0.5 rounds to a multiple of 2^-24, the unit of a subnormal float16.
    if (magnitude < smallest_normal) return sign | (__float_as_uint(fabsf(value) + 0.5f) - one_half);
    const u32 rounded = round_off(magnitude - ((127u - 15) << 23), 13);
    return sign | (rounded < infinity ? rounded : infinity);
}

__device__ inline void store_level(const Output& output, void* image, i64 at, int channel, int level) {
    const float value = (float(level) - output.means[channel]) * output.scales[channel];
    if (output.element == UINT8) ((u8*)image)[at] = level;
    else if (output.element == FLOAT32) ((float*)image)[at] = value;
    else if (output.element == FLOAT16) ((u16*)image)[at] = float16_bits(value);
    else ((u16*)image)[at] = round_off(__float_as_uint(value), 16);
}

// A thread block takes one tile of the output.
extern "C" __global__ void resize_down(const Crop* crops, i64 count, const i64* starts) {
    const Assignment own = find_assignment(starts, count);
    const Crop crop = crops[own.item];
    const Output output = *crop.output;
    const Taps taps = {crop.down_taps, output.height};
    const TileColumn tile = find_tile_column(own.block, output.height, output.width);
    for (int y = tile.first_y; y < tile.end_y; y += TILE_ROW_STEP) {
        const Pixel pixel = apply_taps(taps, y, crop.half_done + 3 * tile.x, 3 * output.width, crop.output->fill);
#pragma unroll
        for (int channel = 0; channel < 3; channel++) {
            const i64 at = 3 * (y * output.width + tile.x) + channel;
            store_level(output, crop.destination, at, channel, pixel.levels[channel]);
        }
    }
}
