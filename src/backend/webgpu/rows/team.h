// Joins the partial results of a team's members.
#pragma once

#include "backend/gpu/team.h"
#include "backend/webgpu/schedule.h"

namespace fusile::webgpu {

/// A partial result: one variable, or two that go together.
using Partial = std::vector<std::pair<std::string, DType>>;

/// An array in the workgroup's memory, with an element for each thread.
class Partials {
 public:
  /// `number` tells apart those that are in use together.
  Partials(Part& part, DType dtype, std::size_t number = 0);

  /// The statement that stores this thread's.
  [[nodiscard]] std::string publish(const std::string& value) const;
  [[nodiscard]] std::string of(std::string_view thread) const;

 private:
  DType dtype_;
  std::string name_;
};

/// Leaves the team's result, with the same bits, in the variables of each member. All threads of the workgroup must get
/// here. `merge` writes the code that adds in another member's values.
void write_join(const Task& task, Part& part, Team team, const Partial& partial,
                const std::function<void(std::span<const std::string>)>& merge);

}  // namespace fusile::webgpu
