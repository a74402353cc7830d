// Measures the host, whose clock the cost model can only assume.
#pragma once

namespace fusile::cpu {

/// Of one core, while `threads` of them multiply float32 register tiles in L1. Takes some milliseconds.
double measure_flops_per_us(int threads);

}  // namespace fusile::cpu
