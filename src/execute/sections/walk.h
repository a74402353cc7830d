// One way through a script: it runs sections, and takes the branches and repeats the loops between them.
#pragma once

#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "execute/sections/executor.h"
#include "support/fork.h"

namespace fusile::sections {

/// The sections of one model that have been reached so far. Any number of threads may use it at once.
class SectionTable {
 public:
  explicit SectionTable(Setup setup) : setup_(std::move(setup)) {}

  [[nodiscard]] const Setup& setup() const { return setup_; }
  SectionBinding bind(const Place& place, const Frame& frame);
  [[nodiscard]] std::vector<const Section*> sections() const;

 private:
  Setup setup_;
  mutable Mutex mutex_;
  std::map<Place, Section> sections_;
};

/// Thrown by a shape-only run whose way depends on the data.
struct NeedsData : std::exception {};

/// A section that is about to run.
struct Visit {
  const Place& place;
  const SectionBinding& binding;
  /// The branches and loops around it, from the outermost.
  const std::vector<std::string>& scope;
};

class Walk {
 public:
  /// May give result number `position` of a block, which has its type and shape, the array in which it is wanted.
  using Destination = std::function<void(std::size_t position, Datum& result)>;
  using Visitor = std::function<void(const Visit&)>;

  /// Without an executor it is a shape-only run, which compiles and finds shapes but runs nothing. A visitor also sees
  /// the arms that are not taken and the bodies that make no trip, as far as they can be followed by their shapes.
  Walk(SectionTable& table, Executor* executor, Visitor visitor = nullptr);

  /// Returns the outputs. They need not lie where `destination` wanted them.
  std::vector<DatumPtr> run(std::vector<DatumPtr> inputs, const Destination& destination = nullptr);

 private:
  class Trips;

  std::vector<DatumPtr> run_block(const flow::Block& block, std::size_t first_stored_result,
                                  const Destination& destination);
  std::vector<DatumPtr> run_section(const SectionBinding& binding, const Destination& destination);
  /// The outputs of the section's graph, among `stored`, are made here and written when it is launched.
  DatumPtr make_product(const Product& product, const SectionBinding& binding,
                        std::span<std::shared_ptr<Datum>> stored);
  std::vector<DatumPtr> run_on_host(const flow::Statement& statement);
  std::vector<DatumPtr> run_branch(const flow::Statement& statement, const flow::Branch& branch);
  std::vector<DatumPtr> run_loop(const flow::Statement& statement, const flow::Loop& loop);
  std::vector<DatumPtr> run_on_list(const flow::ListOperation& operation, const std::vector<DatumPtr>& operands);
  DatumPtr join(std::vector<DatumPtr> parts, i64 axis, bool adds_axis);
  DatumPtr decode(const TensorInfo& port, const DatumPtr& elements, const DatumPtr& shapes);
  std::vector<DatumPtr> encode(const TensorInfo& port, const DatumPtr& value);

  /// A shape-only run from here on, which leaves this walk as it is.
  [[nodiscard]] Walk fork() const;
  /// Names the scope, for a visitor.
  std::vector<DatumPtr> run_inner(const flow::Statement& statement, std::string_view part, const flow::Block& block,
                                  std::size_t first_stored_result, const Destination& destination = nullptr);
  void define(flow::Variable variable, DatumPtr datum);
  void make_addressable(flow::Variable variable);
  /// Elements of `source` from `first` on, where they lie if that is dense.
  DatumPtr view_of(DatumPtr source, std::vector<i64> shape, i64 first = 0);
  std::vector<i64> read(const DatumPtr& datum);
  /// Absent if this is a shape-only run and it depends on data.
  std::optional<i64> read_scalar(const DatumPtr& datum);

  SectionTable* table_;
  Executor* executor_;
  Visitor visitor_;
  Frame frame_;
  std::vector<std::string> scope_;
};

}  // namespace fusile::sections
