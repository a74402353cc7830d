// Which nodes vary with the inputs of a derivative.
#pragma once

#include <cstdint>
#include <vector>

#include "autodiff/derivatives.h"

namespace fusile::autodiff {

class Activity {
 public:
  Activity(const Values& outputs, const Values& inputs);

  /// The nodes that vary and that an output depends on, operands first.
  [[nodiscard]] const std::vector<NodeId>& nodes() const { return nodes_; }
  [[nodiscard]] bool is_active(NodeId id) const { return role(id) != Role::Fixed; }
  /// What an input was computed from does not count.
  [[nodiscard]] bool is_input(NodeId id) const { return role(id) == Role::Input; }

 private:
  enum class Role : std::uint8_t { Fixed, Input, Dependent };

  [[nodiscard]] Role role(NodeId id) const {
    return id >= first_ && id - first_ < std::ssize(roles_) ? roles_[id - first_] : Role::Fixed;
  }

  NodeId first_ = 0;
  std::vector<Role> roles_;
  std::vector<NodeId> nodes_;
};

}  // namespace fusile::autodiff
