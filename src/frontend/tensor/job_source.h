// A job as a model's source, with some of its sizes open.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "flow/script.h"
#include "frontend/tensor/plans.h"

namespace fusile::lazy {

/// The sizes of the job's arrays, and then those of its function.
std::vector<i64> sizes_of(const Job& job);

/// For each result, the argument whose memory it takes over.
using Donors = std::vector<std::optional<int>>;

/// Its inputs are the arrays, a vector of numbers for each type, and an empty array for each open size of the function.
class JobSource final : public Source {
 public:
  /// `are_open` follows `sizes_of`.
  JobSource(const Job& job, const std::vector<bool>& are_open, Donors donors);

  [[nodiscard]] const flow::Script* script() const override { return script_.get(); }
  void trace(Graph& graph) const override;

  [[nodiscard]] const Donors& donors() const { return donors_; }
  /// Whether it serves a job of the same structure with these sizes.
  [[nodiscard]] bool fits(const std::vector<i64>& sizes) const;
  [[nodiscard]] std::vector<Array> inputs_for(const Job& job) const;

 private:
  /// An input or, for a number, an element of one.
  struct Place {
    std::size_t input = 0;
    std::optional<i64> element;
  };

  void add_arguments(const Job& job, const std::vector<bool>& are_open);
  void add_carriers(const std::vector<bool>& are_open);
  [[nodiscard]] Value argument(std::size_t position, Value input) const;
  /// Size number `slot` of the function. `carrier` is the input that has it, if it is open.
  [[nodiscard]] Expr size(std::size_t slot, std::optional<Value> carrier) const;

  void write_script();
  /// Adds the function's statements to `block`, and returns all its variables.
  std::vector<flow::Variable> write(const Function& function, flow::Block& block, std::vector<flow::Variable> variables,
                                    std::size_t slot);
  flow::Statement write_operation(const Operation& operation, std::vector<flow::Variable> operands,
                                  std::size_t slot) const;
  flow::Statement write_branch(const Operation& operation, const std::vector<flow::Variable>& operands,
                               std::size_t slot);
  flow::Statement write_loop(const Operation& operation, flow::Block& outer,
                             const std::vector<flow::Variable>& operands, std::size_t slot);

  std::shared_ptr<const Function> function_;
  std::vector<int> results_;
  Donors donors_;
  std::vector<Place> places_;
  /// As `sizes_of` gave them; absent where they are open.
  std::vector<std::optional<i64>> pinned_;
  /// For each size of the function that is open, its input. Equal extents share one.
  std::map<std::size_t, std::size_t> carriers_;
  /// For each such input, the first size that it carries.
  std::map<std::size_t, std::size_t> first_carried_;
  std::unique_ptr<flow::Script> script_;
  Namer namer_;
};

}  // namespace fusile::lazy
