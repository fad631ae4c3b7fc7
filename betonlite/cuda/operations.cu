// Give each image its own list of operations. One step's rounding can move the next step's result by many levels, so
// each does exactly the arithmetic of its twin in _kernels, and fuses a multiply and an add where LLVM does there.

#include "colour.cuh"
#include "filters.cuh"
#include "pillow_warp.cuh"
#include "warp.cuh"

enum { OPERATION_THREADS = 512 };

// These codes and this record are those of _kernels/augment/operations.py.
enum {
    NOTHING, BRIGHTNESS, CONTRAST, SATURATION, SHARPNESS, HUE, SOLARISE, POSTERISE, BLUR,
    GREY, AUTOCONTRAST, EQUALISE, WARP_NEAREST, WARP_BILINEAR,
    LIFT_SHADOWS, PILLOW_CONTRAST, PILLOW_SATURATION, PILLOW_SHARPNESS, PILLOW_AUTOCONTRAST,
    PILLOW_BILINEAR, PILLOW_BICUBIC,
};

struct Operation {
    i64 code;
    double amount;
    i64 radii[2];
    double matrix[6];
    u8 fill[4];
    int has_fill;
};

__device__ inline void apply(Image image, const Operation& operation, u8* scratch) {
    const int code = operation.code;
    const float amount = operation.amount;
    const bool is_rgb = image.channels == 3;
    if (code == BRIGHTNESS) blend(image, amount, 0.0f);
    else if (code == CONTRAST) blend(image, amount, mean_grey(image, false));
    else if (code == SATURATION && is_rgb) saturate(image, amount);
    else if (code == SHARPNESS || code == PILLOW_SHARPNESS) sharpen(image, amount, code == PILLOW_SHARPNESS, scratch);
    else if (code == HUE && is_rgb) turn_hue(image, amount);
    else if (code == SOLARISE) solarise(image, amount);
    else if (code == POSTERISE) posterise(image, amount);
    else if (code == BLUR) blur(image, operation.amount, operation.radii[0], operation.radii[1], (float*)scratch);
    else if (code == GREY && is_rgb) make_grey(image);
    else if (code == AUTOCONTRAST || code == PILLOW_AUTOCONTRAST || code == EQUALISE) {
        spread_histograms(image, code == EQUALISE, code == PILLOW_AUTOCONTRAST);
    } else if (code == LIFT_SHADOWS) lift_shadows(image, amount);
    else if (code == PILLOW_CONTRAST) pillow_contrast(image, amount);
    else if (code == PILLOW_SATURATION && is_rgb) pillow_saturation(image, amount);
    else if (code == WARP_NEAREST || code == WARP_BILINEAR) {
        warp(image, operation.matrix, code == WARP_BILINEAR, operation.fill, operation.has_fill, scratch);
    } else if (code == PILLOW_BILINEAR || code == PILLOW_BICUBIC) {
        pillow_warp(image, operation.matrix, code == PILLOW_BICUBIC, operation.fill, scratch);
    }
}

// A thread block takes one image through all its `steps` operations. So a stage is one launch, however its images'
// operations differ, and its threads never disagree on which to run. Each image has `scratch_bytes` of scratch.
extern "C" __global__ void __launch_bounds__(OPERATION_THREADS, 2)
    apply_operations(u8* images, i64 height, i64 width, i64 channels, const Operation* operations, i64 steps,
                     u8* scratch, i64 scratch_bytes) {
    const i64 number = blockIdx.x;
    const Image image = {images + number * height * width * channels, int(height), int(width), int(channels)};
    for (int step = 0; step < steps; step++) {
        apply(image, operations[number * steps + step], scratch + number * scratch_bytes);
        __syncthreads();
    }
}
