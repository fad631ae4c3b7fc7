// Warp an image as Pillow does. _kernels/augment/pillow_warp.py does the same float operations in the same order.

#pragma once

#include "warp.cuh"

enum { WEIGHT_BITS = 24 };

// The four pixels around a place on one axis, where the image's edge is repeated, and their weights.
struct FourTaps {
    int pixels[4];
    float weights[4];

    // A curvature of 1 gives Pillow's cubic, and 0 gives linear weights.
    __device__ FourTaps(i64 place, int extent, float curvature) {
        for (int tap = 0; tap < 4; tap++) pixels[tap] = clamp(int(place >> FRACTION_BITS) - 1 + tap, 0, extent - 1);
        const float fraction = float(u32(place) >> (FRACTION_BITS - WEIGHT_BITS)) * float(1.0 / (1 << WEIGHT_BITS));
        const float rest = 1.0f - fraction;
        const float bend = fraction * rest * curvature;
        const float before = bend * rest, after = bend * fraction;
        weights[0] = -before;
        weights[1] = rest + before;
        weights[2] = fraction + after;
        weights[3] = -after;
    }
};

// `levels` points to one channel of the image's first pixel.
__device__ inline u8 filtered_level(Image image, const u8* levels, const FourTaps& across, const FourTaps& down) {
    const int pitch = image.width * image.channels;
    float sums[4];
    for (int column = 0; column < 4; column++) {
        const u8* top = levels + across.pixels[column] * image.channels;
        float total = top[down.pixels[0] * pitch] * down.weights[0];
        for (int row = 1; row < 4; row++) total = fmaf(float(top[down.pixels[row] * pitch]), down.weights[row], total);
        sums[column] = total;
    }
    const float even = fmaf(sums[2], across.weights[2], sums[0] * across.weights[0]);
    const float odd = fmaf(sums[3], across.weights[3], sums[1] * across.weights[1]);
    const float nudge = 1.0 / (1 << 13);  // Without this, rounding down would take a level off parts of a flat area.
    return floor_level(even + odd + nudge);
}

// Pixel (x, y) comes from `matrix` x (x, y, 1). `scratch` has a byte for each level.
__device__ inline void pillow_warp(Image image, const double* matrix, bool is_cubic, const u8* fill, u8* scratch) {
    const u8* before = copy_levels(image, scratch);
    const i64 x_step = to_fixed_point(matrix[0]), y_step = to_fixed_point(matrix[3]);
    const i64 half = 1LL << (FRACTION_BITS - 1);
    const float curvature = is_cubic ? 1.0f : 0.0f;
    for (int at = threadIdx.x; at < image.pixels(); at += blockDim.x) {
        const int row = at / image.width, column = at % image.width;
        const i64 x = to_fixed_point(matrix[1] * row + matrix[2]) + column * x_step;
        const i64 y = to_fixed_point(matrix[4] * row + matrix[5]) + column * y_step;
        const i64 nearest_column = (x + half) >> FRACTION_BITS, nearest_row = (y + half) >> FRACTION_BITS;
        const bool has_source = is_inside(nearest_column, image.width) && is_inside(nearest_row, image.height);
        const FourTaps across(x, image.width, curvature), down(y, image.height, curvature);
        u8* pixel = image.levels + at * image.channels;
        for (int channel = 0; channel < image.channels; channel++) {
            pixel[channel] = has_source ? filtered_level(image, before + channel, across, down) : fill[channel];
        }
    }
}
