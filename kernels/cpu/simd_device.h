#pragma once

#include <memory>

#include "kernels/cpu/dense.h"
#include "kernels/cpu/descent.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/expand.h"

namespace kvkeep::cpu {

// The one way into a target's code. Each compilation of simd_device.cc defines its own.
template <Target target>
std::unique_ptr<Device> make_simd_device(int threads);

template <Target target>
void simd_subtract_product(const DenseUpdate& update);

template <Target target>
void simd_expand(const Expansion& expansion);

template <Target target>
float simd_descend(const Descent& descent);

}  // namespace kvkeep::cpu
