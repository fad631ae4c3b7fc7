// Blur and sharpen an image. _kernels/augment/filters.py does the same float operations in the same order.

#pragma once

#include "image.cuh"

// All weights beyond four sigmas come to under 1/50 of a level.
__device__ inline int reach_of(double sigma, int radius) { return smaller(radius, int(4 * fmin(sigma, 1e6) + 0.5)); }

// Fill in radius + 1 weights, from the centre outwards.
__device__ inline void set_gaussian(double sigma, int radius, float* weights) {
    weights[0] = 1.0f;
    double total = 1.0;
    for (int tap = 1; tap <= radius; tap++) {
        const double sigmas = tap / sigma;
        weights[tap] = exp(-0.5 * (sigmas * sigmas));
        total += 2.0 * weights[tap];
    }
    for (int tap = 0; tap <= radius; tap++) weights[tap] = weights[tap] / total;
}

// Filter the value at `centre`, which is number `place` of `length` in a line whose values lie `step` apart.
// The line is reflected at its ends. The radius is below its length, so one reflection is enough.
template <class Value>
__device__ inline float convolve(const Value* centre, int place, int length, int step, const float* weights,
                                 int radius) {
    float total = centre[0] * weights[0];
    for (int tap = 1; tap <= radius; tap++) {
        const int before = larger(-tap, tap - 2 * place);
        const int after = smaller(tap, 2 * (length - 1 - place) - tap);
        total = fmaf(float(centre[before * step]) + float(centre[after * step]), weights[tap], total);
    }
    return total;
}

// `scratch` has a float for each level, and one for each row and column.
__device__ inline void blur(Image image, double sigma, int most_across, int most_down, float* scratch) {
    const int across = reach_of(sigma, most_across);
    const int down = reach_of(sigma, most_down);
    if (across + down == 0) return;
    float* across_weights = scratch + image.size();
    float* down_weights = across_weights + image.width;
    if (threadIdx.x == 0) set_gaussian(sigma, across, across_weights);
    if (threadIdx.x == 1) set_gaussian(sigma, down, down_weights);
    __syncthreads();
    const int channels = image.channels;
    for (int pixel = threadIdx.x; pixel < image.pixels(); pixel += blockDim.x) {
        const int x = pixel % image.width;
        for (int at = channels * pixel; at < channels * (pixel + 1); at++) {
            scratch[at] = convolve(image.levels + at, x, image.width, channels, across_weights, across);
        }
    }
    __syncthreads();
    const int pitch = image.width * channels;
    for (int at = threadIdx.x; at < image.size(); at += blockDim.x) {
        image.levels[at] = nearest_level(convolve(scratch + at, at / pitch, image.height, pitch, down_weights, down));
    }
}

// Scale each level's distance from a 3x3 smoothing of it. The border stays. `scratch` has a byte for each level.
__device__ inline void sharpen(Image image, float factor, bool as_pillow, u8* scratch) {
    const u8* before = copy_levels(image, scratch);
    const int step = image.channels;
    const int pitch = image.width * step;
    for (int at = pitch + threadIdx.x; at < image.size() - pitch; at += blockDim.x) {
        const int place_in_row = at % pitch;
        if (place_in_row < step || place_in_row >= pitch - step) continue;
        int total = 4 * before[at];
        for (int row = at - pitch; row <= at + pitch; row += pitch) {
            total += before[row - step] + before[row] + before[row + step];
        }
        const float own = before[at];
        const float smooth = int(total * float(1.0 / 13) + 0.5f);
        if (as_pillow) image.levels[at] = floor_level(smooth + factor * (own - smooth));
        else image.levels[at] = floor_level(own + (1.0f - factor) * (smooth - own));
    }
}
