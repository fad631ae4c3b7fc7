// A stand-in for libnvjpeg. It includes the real header, so a function with the wrong signature does not compile.
// It keeps the library's rules of use. nvjpeg.py decodes for it, and decides what goes wrong.
#include <algorithm>
#include <string>
#include <vector>

#include "nvjpeg.h"

struct Host {
    int (*create)(int backend, unsigned flags);  // the current GPU, or minus a status
    int (*current_gpu)();
    int (*parse)(const unsigned char* data, size_t length, unsigned* width, unsigned* height, int* is_refused);
    int (*decode)(const unsigned char* data, size_t length, const int* region, unsigned char* target, size_t pitch,
                  int batch_size);
    void (*enqueue)(cudaStream_t stream, void (*work)(nvjpegJpegState*), nvjpegJpegState* state);
    void (*fault)(const char* rule);
    void (*note)(const char* name, int, int, int);
};
static Host host;
extern "C" void attach(const Host* given) { host = *given; }

struct nvjpegHandle { int backend, gpu; };
struct nvjpegJpegStream { unsigned width, height; int is_refused = 1; };
struct nvjpegDecodeParams { int format = -1, region[4] = {0, 0, -1, -1}; };
struct nvjpegJpegState {
    int batch_size = 0;
    // Where the decode in flight has its inputs, and what they held when it began.
    std::vector<std::pair<const void*, std::string>> inputs;
};

static nvjpegStatus_t broken(const char* rule) {
    host.fault(rule);
    return NVJPEG_STATUS_INVALID_PARAMETER;
}

static void read_inputs_late(nvjpegJpegState* state) {
    for (auto& [address, bytes] : state->inputs)
        if (std::string((const char*)address, bytes.size()) != bytes) host.fault("an input changed during its decode");
    state->inputs.clear();
}

nvjpegStatus_t nvjpegGetProperty(libraryPropertyType type, int* value) {
    *value = type == MAJOR_VERSION ? 99 : type;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegCreateEx(nvjpegBackend_t backend, nvjpegDevAllocator_t*, nvjpegPinnedAllocator_t*, unsigned flags,
                              nvjpegHandle_t* handle) {
    if (flags != (NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION)) return broken("chroma must be interpolated");
    int gpu = host.create(backend, flags);
    if (gpu >= 0) *handle = new nvjpegHandle{backend, gpu};
    return nvjpegStatus_t(std::max(-gpu, 0));
}

template <class Object>
static nvjpegStatus_t create(nvjpegHandle_t handle, Object** object) {
    if (handle->gpu != host.current_gpu()) return broken("a handle was used from another GPU");
    host.note("create", 0, 0, 0);
    *object = new Object;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateCreate(nvjpegHandle_t handle, nvjpegJpegState_t* out) { return create(handle, out); }
nvjpegStatus_t nvjpegJpegStreamCreate(nvjpegHandle_t handle, nvjpegJpegStream_t* out) { return create(handle, out); }
nvjpegStatus_t nvjpegDecodeParamsCreate(nvjpegHandle_t handle, nvjpegDecodeParams_t* out) { return create(handle, out); }

nvjpegStatus_t nvjpegJpegStreamParse(nvjpegHandle_t, const unsigned char* data, size_t length, int, int,
                                     nvjpegJpegStream_t stream) {
    return nvjpegStatus_t(host.parse(data, length, &stream->width, &stream->height, &stream->is_refused));
}

nvjpegStatus_t nvjpegJpegStreamGetFrameDimensions(nvjpegJpegStream_t stream, unsigned* width, unsigned* height) {
    *width = stream->width, *height = stream->height;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeParamsSetOutputFormat(nvjpegDecodeParams_t parameters, nvjpegOutputFormat_t format) {
    parameters->format = format;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeParamsSetROI(nvjpegDecodeParams_t parameters, int x, int y, int width, int height) {
    *parameters = {parameters->format, {x, y, width, height}};
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatchedSupported(nvjpegHandle_t, nvjpegJpegStream_t stream, int* is_supported) {
    *is_supported = stream->is_refused & 1;  // zero means yes
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatchedSupportedEx(nvjpegHandle_t, nvjpegJpegStream_t stream, nvjpegDecodeParams_t parameters,
                                              int* is_supported) {
    auto [x, y, width, height] = parameters->region;
    if (x < 0 || y < 0 || x + width > (int)stream->width || y + height > (int)stream->height)
        return broken("a region left its image");
    *is_supported = stream->is_refused;  // 2 refuses regions only
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatchedPreAllocate(nvjpegHandle_t handle, nvjpegJpegState_t, int batch_size, int width,
                                              int height, nvjpegChromaSubsampling_t, nvjpegOutputFormat_t) {
    if (handle->backend != NVJPEG_BACKEND_HARDWARE) return broken("only the hardware preallocates");
    host.note("preallocate", batch_size, width, height);
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatchedInitialize(nvjpegHandle_t, nvjpegJpegState_t state, int batch_size, int,
                                             nvjpegOutputFormat_t format) {
    if (!state->inputs.empty()) return broken("a state was initialised during its decode");
    if (format != NVJPEG_OUTPUT_RGBI || batch_size < 1) return broken("a batch is at least one RGBI image");
    state->batch_size = batch_size;
    return NVJPEG_STATUS_SUCCESS;
}

static nvjpegStatus_t decode(nvjpegHandle_t handle, nvjpegJpegState_t state, const unsigned char* const* data,
                             const size_t* lengths, nvjpegImage_t* images, nvjpegDecodeParams_t* parameters,
                             cudaStream_t stream) {
    if (handle->gpu != host.current_gpu()) return broken("a handle was used from another GPU");
    int count = state->batch_size, status = 0;
    if (!count) return broken("a state was not initialised, or not after a failure");
    auto remember = [&](const void* at, size_t size) { state->inputs.emplace_back(at, std::string((const char*)at, size)); };
    remember(data, count * sizeof *data), remember(lengths, count * sizeof *lengths);
    remember(images, count * sizeof *images);
    host.note("decode", count, parameters != nullptr, 0);
    // The outputs are written now, ahead of all that the stream has still to do, as on an H100.
    for (int at = 0; at < count && !status; at++) {
        nvjpegDecodeParams whole{NVJPEG_OUTPUT_RGBI}, *own = parameters ? parameters[at] : &whole;
        if (own->format != NVJPEG_OUTPUT_RGBI) return broken("the parameters name another format");
        if (parameters) remember(own, sizeof *own);
        remember(data[at], lengths[at]);
        status = host.decode(data[at], lengths[at], own->region, images[at].channel[0], images[at].pitch[0], count);
    }
    host.enqueue(stream, read_inputs_late, state);
    if (status) state->batch_size = 0;
    return nvjpegStatus_t(status);
}

nvjpegStatus_t nvjpegDecodeBatched(nvjpegHandle_t handle, nvjpegJpegState_t state, const unsigned char* const* data,
                                   const size_t* lengths, nvjpegImage_t* images, cudaStream_t stream) {
    return decode(handle, state, data, lengths, images, nullptr, stream);
}

nvjpegStatus_t nvjpegDecodeBatchedEx(nvjpegHandle_t handle, nvjpegJpegState_t state, const unsigned char* const* data,
                                     const size_t* lengths, nvjpegImage_t* images, nvjpegDecodeParams_t* parameters,
                                     cudaStream_t stream) {
    if (handle->backend != NVJPEG_BACKEND_HARDWARE) return NVJPEG_STATUS_IMPLEMENTATION_NOT_SUPPORTED;
    return decode(handle, state, data, lengths, images, parameters, stream);
}
