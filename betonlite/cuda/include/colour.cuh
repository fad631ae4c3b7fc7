// Change an image's colours. _kernels/augment/colour.py and blending.py do the same float operations in the same order.
// A level is the uint8 value of one channel of a pixel.

#pragma once

#include "image.cuh"

// This is torchvision's grey, towards which contrast and saturation blend.
__device__ inline int grey_of(const u8* pixel) { return pixel[0] * 0.2989f + pixel[1] * 0.587f + pixel[2] * 0.114f; }

// This is Pillow's grey.
__device__ inline int luma_of(const u8* pixel) {
    return (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16;
}

// Each level becomes factor x level + (1 - factor) x other.
__device__ inline void blend(Image image, float factor, float other) {
    const float offset = (1.0f - factor) * other;
    for (int at = threadIdx.x; at < image.size(); at += blockDim.x) {
        image.levels[at] = floor_level(factor * image.levels[at] + offset);
    }
}

__device__ inline double mean_grey(Image image, bool is_luma) {
    __shared__ u64 total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    u64 own = 0;
    for (int at = threadIdx.x; at < image.pixels(); at += blockDim.x) {
        if (image.channels == 1) own += image.levels[at];
        else own += is_luma ? luma_of(image.levels + 3 * at) : grey_of(image.levels + 3 * at);
    }
    atomicAdd(&total, own);  // The sum is of integers, so its order does not matter.
    __syncthreads();
    return double(total) / image.pixels();
}

__device__ inline void saturate(Image image, float factor) {
    for (int at = threadIdx.x; at < image.pixels(); at += blockDim.x) {
        u8* pixel = image.levels + 3 * at;
        const float offset = (1.0f - factor) * grey_of(pixel);
        for (int channel = 0; channel < 3; channel++) pixel[channel] = floor_level(factor * pixel[channel] + offset);
    }
}

__device__ inline u8 blend_as_pillow(float level, float grey, float factor) {
    return floor_level(grey + factor * (level - grey));
}

__device__ inline void pillow_contrast(Image image, float factor) {
    const float mean = int(mean_grey(image, true) + 0.5);
    for (int at = threadIdx.x; at < image.size(); at += blockDim.x) {
        image.levels[at] = blend_as_pillow(image.levels[at], mean, factor);
    }
}

__device__ inline void pillow_saturation(Image image, float factor) {
    for (int at = threadIdx.x; at < image.pixels(); at += blockDim.x) {
        u8* pixel = image.levels + 3 * at;
        const float grey = luma_of(pixel);
        for (int channel = 0; channel < 3; channel++) pixel[channel] = blend_as_pillow(pixel[channel], grey, factor);
    }
}

__device__ inline void make_grey(Image image) {
    for (int at = threadIdx.x; at < image.pixels(); at += blockDim.x) {
        u8* pixel = image.levels + 3 * at;
        pixel[0] = pixel[1] = pixel[2] = luma_of(pixel);
    }
}

// A channel is at its top within one sextant of its own hue, and at its bottom beyond two.
__device__ inline u8 level_at_hue(float sextant, float own_sextant, float top, float chroma) {
    const float one_way = fabsf(sextant - own_sextant);
    const float distance = fminf(one_way, 6.0f - one_way);
    const float stretch = 255.999 / 255;  // With it, torchvision turns floats back into bytes.
    return int((top - chroma * fminf(fmaxf(distance - 1.0f, 0.0f), 1.0f)) * stretch);
}

__device__ inline void turn_hue(Image image, float turns) {
    for (int at = threadIdx.x; at < image.pixels(); at += blockDim.x) {
        u8* pixel = image.levels + 3 * at;
        const float red = pixel[0], green = pixel[1], blue = pixel[2];
        const float top = fmaxf(fmaxf(red, green), blue);
        const float chroma = top - fminf(fminf(red, green), blue);
        // The hue is that of the top channel, and leans towards the larger of the other two.
        const float lean = (top == red) ? (green - blue) : ((top == green) ? (blue - red) : (red - green));
        const float top_sextant = (top == red) ? 0.0f : ((top == green) ? 2.0f : 4.0f);
        float sextant = top_sextant + lean / fmaxf(chroma, 1.0f) + 6.0f * turns;
        sextant += (sextant < 0.0f) ? 6.0f : ((sextant >= 6.0f) ? -6.0f : 0.0f);  // This wraps it into 0 to 6.
        for (int channel = 0; channel < 3; channel++) {
            pixel[channel] = level_at_hue(sextant, 2.0f * channel, top, chroma);
        }
    }
}

__device__ inline void solarise(Image image, float threshold) {
    for (int at = threadIdx.x; at < image.size(); at += blockDim.x) {
        if (image.levels[at] >= threshold) image.levels[at] ^= 255;
    }
}

__device__ inline void lift_shadows(Image image, int amount) {
    for (int at = threadIdx.x; at < image.size(); at += blockDim.x) {
        if (image.levels[at] < 128) image.levels[at] += amount;
    }
}

__device__ inline void posterise(Image image, int bits) {
    for (int at = threadIdx.x; at < image.size(); at += blockDim.x) image.levels[at] &= (0xFF00 >> bits);
}

// Return what a level becomes when the lowest in a channel's histogram goes to 0, and the highest to 255.
__device__ inline u8 stretched_level(const u32* counts, int level, bool as_pillow) {
    int lowest = 0, highest = 255;
    while (!counts[lowest]) lowest++;
    while (!counts[highest]) highest--;
    if (lowest == highest) return level;
    if (as_pillow) {
        const double scale = 255.0 / (highest - lowest);
        return clamp(int(level * scale - lowest * scale), 0, 255);
    }
    return floor_level(float(level - lowest) / (float(highest - lowest) * float(1.0 / 255)));
}

// Return what a level becomes when a channel's histogram is flattened.
__device__ inline u8 equalised_level(const u32* counts, int level, int pixels) {
    int highest = 255;
    while (!counts[highest]) highest--;
    const int step = (pixels - counts[highest]) / 255;
    if (step == 0) return level;
    int below = 0;
    for (int lower = 0; lower < level; lower++) below += counts[lower];
    return smaller((below + step / 2) / step, 255);
}

// Stretch each channel's histogram, or flatten it. An image has a pixel, so no histogram is empty.
__device__ inline void spread_histograms(Image image, bool equalises, bool as_pillow) {
    __shared__ u32 counts[3 * 256];
    __shared__ u8 new_levels[3 * 256];
    const int entries = 256 * image.channels;
    for (int at = threadIdx.x; at < entries; at += blockDim.x) counts[at] = 0;
    __syncthreads();
    for (int at = threadIdx.x; at < image.size(); at += blockDim.x) {
        atomicAdd(&counts[256 * (at % image.channels) + image.levels[at]], 1u);
    }
    __syncthreads();
    for (int at = threadIdx.x; at < entries; at += blockDim.x) {
        const int level = at % 256;
        const u32* histogram = counts + (at - level);
        if (equalises) new_levels[at] = equalised_level(histogram, level, image.pixels());
        else new_levels[at] = stretched_level(histogram, level, as_pillow);
    }
    __syncthreads();
    for (int at = threadIdx.x; at < image.size(); at += blockDim.x) {
        image.levels[at] = new_levels[256 * (at % image.channels) + image.levels[at]];
    }
}
