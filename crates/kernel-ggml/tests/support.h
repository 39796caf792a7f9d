// What the test programs share. Each computes with ggml alone, loads the plug-in, and computes again.
#pragma once

#include "ggml-backend.h"
#include "ggml.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <vector>

using Floats = std::vector<float>;
using Bytes = std::vector<uint8_t>;

inline int checks = 0;
inline int failures = 0;

inline void check(bool holds, const std::string & behaviour) {
    checks++;
    if (!holds) {
        failures++;
        std::printf("FAILED: %s\n", behaviour.c_str());
    }
}

inline int verdict() {
    std::printf("%d of %d checks passed\n", checks - failures, checks);
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

inline bool same_bits(const Floats & a, const Floats & b) {
    return !a.empty() && a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

// The length of the difference over that of `expected`. It is NaN if either holds one, or if the sizes differ.
inline double distance(const Floats & expected, const Floats & actual) {
    double error = expected.size() == actual.size() ? 0 : NAN;
    double size = 0;
    for (size_t i = 0; i < std::min(expected.size(), actual.size()); i++) {
        error += std::pow(static_cast<double>(expected[i]) - actual[i], 2);
        size += std::pow(static_cast<double>(expected[i]), 2);
    }
    return std::sqrt(error / size);
}

inline void check_close(const Floats & expected, const Floats & actual, double most, const std::string & what) {
    const double found = distance(expected, actual);
    check(found <= most, what + " is within " + std::to_string(most) + " of ggml's, not " + std::to_string(found));
}

// Normal values, as ggml encodes them.
inline Bytes normal_rows(ggml_type type, int64_t length, int64_t rows, float deviation, std::mt19937 & random) {
    std::normal_distribution<float> normal(0, deviation);
    Floats values(length * rows);
    std::generate(values.begin(), values.end(), [&] { return normal(random); });
    Bytes bytes(ggml_row_size(type, length) * rows);
    ggml_quantize_chunk(type, values.data(), bytes.data(), 0, rows, length, nullptr);
    return bytes;
}

// As ggml_backend_load does, but for registering the result. Null if the plug-in declines.
inline ggml_backend_reg_t start_plugin(const char * path) {
    void * library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void * start = library != nullptr ? dlsym(library, "ggml_backend_init") : nullptr;
    if (start == nullptr) {
        std::printf("cannot load the plug-in: %s\n", dlerror());
        std::exit(EXIT_FAILURE);
    }
    ggml_backend_reg_t backend = reinterpret_cast<ggml_backend_reg_t (*)()>(start)();
    dlclose(library);
    return backend;
}
