// Composites, written once in primitives. The ONNX importer, the passes and the graph builder all build with these.
#pragma once

#include "ops/activations.h"
#include "ops/complex.h"
#include "ops/contractions.h"
#include "ops/einsum.h"
#include "ops/elementwise.h"
#include "ops/fft.h"
#include "ops/grid_sample.h"
#include "ops/host_values.h"
#include "ops/indexing.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/reductions.h"
#include "ops/resize.h"
#include "ops/updates.h"
#include "ops/value.h"
#include "ops/views.h"
