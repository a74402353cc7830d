// GEMV. A block takes some columns of the products: it asks for their weights, waits for its inputs, works out the
// rows' statistics if the nest has any, multiplies, and adds up over its teams.
#pragma once

#include "backend/gpu/part.h"
#include "backend/gpu/products/matvec_plan.h"

namespace fusile {

Schedule schedule_matvec(const Task& task, MatvecPlan plan, const std::vector<int>& stores);

}  // namespace fusile
