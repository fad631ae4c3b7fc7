// Runs CUDA source on a CPU, one block at a time. Each thread is a fiber, and __syncthreads() yields to the next.
// Running the threads in both orders shows a missing barrier. There are no warps, atomics or half types.
#include <math.h>
#include <ucontext.h>

#include <cstring>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__ static
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, blockDim;

static unsigned __float_as_uint(float value) {
    unsigned bits;
    memcpy(&bits, &value, 4);
    return bits;
}

namespace emulation {

enum { DONE, WRONG_ARGUMENTS, DIVERGED, STACK_BYTES = 32 << 10 };
static ucontext_t scheduler;
static std::vector<ucontext_t> fibers;
static std::function<void()> body;
static unsigned ended;

static void start() {
    body();
    ended++;
}

static int run_block(unsigned threads, bool backwards) {
    static std::vector<char> stacks(1024 * STACK_BYTES);
    fibers.resize(threads);
    for (unsigned t = 0; t < threads; t++) {
        getcontext(&fibers[t]);
        fibers[t].uc_stack.ss_sp = &stacks[t * STACK_BYTES];
        fibers[t].uc_stack.ss_size = STACK_BYTES;
        fibers[t].uc_link = &scheduler;
        makecontext(&fibers[t], start, 0);
    }
    for (ended = 0; ended == 0;)
        for (unsigned turn = 0; turn < threads; turn++) {
            threadIdx.x = backwards ? threads - 1 - turn : turn;
            swapcontext(&scheduler, &fibers[threadIdx.x]);
        }
    return ended == threads ? DONE : DIVERGED;
}

template <class Value>
Value unpack(const long long* bytes) {
    Value value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

template <class... Parameter, size_t... at>
void call(void (*kernel)(Parameter...), const long long* values, std::index_sequence<at...>) {
    kernel(unpack<Parameter>(values + at)...);
}

// Each value fills the start of eight bytes. `kinds` names their types as NumPy does: "f4", or "i8" for a pointer too.
template <class... Parameter>
int launch(void (*kernel)(Parameter...), bool has_barriers, unsigned blocks, unsigned threads, bool backwards,
           const char* kinds, const long long* values) {
    if ((... + ((std::is_floating_point_v<Parameter> ? "f" : "i") + std::to_string(sizeof(Parameter)))) != kinds)
        return WRONG_ARGUMENTS;
    body = [=] { call(kernel, values, std::index_sequence_for<Parameter...>()); };
    blockDim.x = threads;
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        if (has_barriers && run_block(threads, backwards) != DONE) return DIVERGED;
        for (unsigned turn = 0; !has_barriers && turn < threads; turn++) {
            threadIdx.x = backwards ? threads - 1 - turn : turn;
            body();
        }
    }
    return DONE;
}

}  // namespace emulation

static void __syncthreads() { swapcontext(&emulation::fibers[threadIdx.x], &emulation::scheduler); }

#define EXPORT(name, has_barriers)                                                                                    \
    extern "C" int launch_##name(unsigned blocks, unsigned threads, int backwards, const char* kinds, long long* values) { \
        return emulation::launch(name, has_barriers, blocks, threads, backwards, kinds, values);                     \
    }
