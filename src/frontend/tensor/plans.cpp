#include "frontend/tensor/plans.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "compile/devices.h"
#include "execute/model_impl.h"
#include "frontend/tensor/job_source.h"
#include "frontend/tensor/result_pool.h"
#include "support/fork.h"

namespace fusile::lazy {
namespace {

constexpr std::size_t kMostStructures = 256;
constexpr std::size_t kMostPlansOfOne = 8;
// A plan that could work in place on so many more bytes is worth compiling.
constexpr std::size_t kWorthwhileBytes = std::size_t{16} << 20U;
// More working memory than this is freed after a plan's first run, which may be its last, and again after so many runs,
// in case the plan that needed it has ended. A loop then pays for fresh memory in its second trip, and seldom after.
constexpr std::size_t kKeptWorkingBytes = std::size_t{64} << 20U;
constexpr std::uint64_t kRunsBetweenTrims = 1024;

/// Gives each result the nearest argument that it follows from element by element.
Donors choose_donors(const Job& job) {
  struct Lineage {
    int distance = std::numeric_limits<int>::max() / 2;
    std::optional<int> argument;
  };
  const Function& function = *job.function;
  Donors donors(job.results.size());
  if (function.has_control_flow || std::ranges::none_of(job.arguments, &Job::Argument::may_be_written)) return donors;
  const std::vector<const TensorType*> types = function.types();
  std::vector<Lineage> lineages(job.arguments.size());
  for (int i = 0; i < std::ssize(lineages); ++i) {
    if (job.arguments[i].may_be_written && types[i]->bytes() != 0) lineages[i] = {0, i};
  }
  for (const auto& [operation, operands] : function.statements) {
    const std::size_t count = operation->role == Role::Elementwise ? operands.size()
                              : operation->role == Role::Update    ? 1
                                                                   : 0;
    Lineage best;
    for (const int operand : std::span(operands).first(count)) {
      const Lineage& own = lineages[operand];
      if (own.distance + 1 < best.distance && types[operand]->shape == operation->results[0].shape) {
        best = {own.distance + 1, own.argument};
      }
    }
    lineages.insert(lineages.end(), operation->results.size(), best);
  }
  std::map<int, std::size_t> heirs;
  for (std::size_t i = 0; i < job.results.size(); ++i) {
    const auto [distance, argument] = lineages[job.results[i]];
    if (!argument || *types[*argument] != *types[job.results[i]]) continue;
    std::size_t& heir = heirs.try_emplace(*argument, i).first->second;
    if (distance < lineages[job.results[heir]].distance) heir = i;
  }
  for (const auto& [argument, heir] : heirs) donors[heir] = argument;
  return donors;
}

/// Absent if the job does not allow these donors.
std::optional<std::size_t> bytes_in_place(const Job& job, const Donors& donors, const Donors& allowed) {
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < donors.size(); ++i) {
    if (!donors[i]) continue;
    if (donors[i] != allowed[i]) return std::nullopt;
    bytes += job.function->parameters[*donors[i]].bytes();
  }
  return bytes;
}

std::vector<bool> open_at_first(const Job& job, const std::vector<i64>& sizes) {
  const Function& function = *job.function;
  std::vector<bool> are_open(sizes.size());
  const auto has_bodies = [](const Function::Statement& statement) { return !statement.operation->bodies.empty(); };
  if (!job.expects_new_sizes) return are_open;
  // Sizes of 0 and 1 mean more than their values.
  std::set<i64> kept{0, 1};
  const std::vector<const TensorType*> types = function.types();
  const auto keep = [&](const TensorType& type, bool all) {
    kept.insert(type.shape.begin() + (all || type.shape.empty() ? 0 : 1), type.shape.end());
  };
  const auto is_tiled = [](const Function::Statement& statement) { return statement.operation->role == Role::Tiled; };
  const bool opens_positions =
      std::ranges::none_of(function.statements, is_tiled) && std::ranges::none_of(function.statements, has_bodies);
  std::size_t slot = sizes.size() - function.sizes.size();
  for (const auto& [operation, operands] : function.statements) {
    for (const i64 size : operation->sizes)
      are_open[slot++] = is_position(size) && (opens_positions || operation->role == Role::Batch);
    if (operation->role != Role::Tiled) continue;
    for (std::size_t i = 0; i < operands.size(); ++i) keep(*types[operands[i]], i > 0);
    for (const TensorType& type : operation->results) keep(type, false);
  }
  if (std::ranges::any_of(function.statements, has_bodies)) return are_open;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (!is_position(sizes[i])) are_open[i] = !kept.contains(sizes[i]);
  }
  return are_open;
}

/// What all plans for one target share, so that an idle plan holds no memory.
struct SharedMemory {
  std::shared_ptr<ContextPool> contexts = std::make_shared<ContextPool>();
  ResultPool results;
  std::atomic<std::uint64_t> runs = 0;
};

struct Plan {
  std::shared_ptr<const JobSource> source;
  std::shared_ptr<Model::Impl> model;
  SharedMemory* memory = nullptr;
  bool is_new = false;
};

class PlanCache {
 public:
  Plan plan_for(const Job& job) {
    const std::scoped_lock lock(mutex_);
    const std::vector<i64> sizes = sizes_of(job);
    Structure& structure = structure_of(job, sizes);
    const Donors donors = choose_donors(job);
    const std::size_t most = bytes_in_place(job, donors, donors).value();
    for (const Plan& plan : structure.plans) {
      const auto bytes = bytes_in_place(job, plan.source->donors(), donors);
      if (bytes && most - *bytes < kWorthwhileBytes && plan.source->fits(sizes)) return plan;
    }
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] != structure.first_sizes[i]) structure.are_open[i] = true;
    }
    if (structure.plans.size() == kMostPlansOfOne) {
      retire(structure.plans.back());
      structure.plans.pop_back();
    }
    const auto source = std::make_shared<const JobSource>(job, structure.are_open, donors);
    const Options options{.device = name_of(job.device)};
    const auto model = std::make_shared<Model::Impl>(source, Toolchain{open_device(options), options});
    SharedMemory& memory = memories_[{name_of(job.device), model->backend().target().workers}];
    model->share_contexts(memory.contexts);
    structure.plans.insert(structure.plans.begin(), {source, model, &memory});
    return {source, model, &memory, /*is_new=*/true};
  }

  Stats stats() {
    const std::scoped_lock lock(mutex_);
    Stats total = retired_;
    for (const auto& [key, structure] : structures_) {
      for (const Plan& plan : structure.plans) total += plan.model->stats();
    }
    return total;
  }

 private:
  struct Structure {
    std::vector<i64> first_sizes;
    std::vector<bool> are_open;
    std::vector<std::weak_ptr<const void>> model_owners;
    /// The newest first.
    std::vector<Plan> plans;
    std::uint64_t last_use = 0;
  };

  void retire(const Plan& plan) { retired_ += plan.model->stats(); }

  /// Plans that call a model keep its weights, so they go when it has gone.
  void make_room() {
    std::erase_if(structures_, [&](const auto& entry) {
      if (std::ranges::none_of(entry.second.model_owners, [](const auto& owner) { return owner.expired(); }))
        return false;
      for (const Plan& plan : entry.second.plans) retire(plan);
      return true;
    });
    if (structures_.size() < kMostStructures) return;
    const auto oldest =
        std::ranges::min_element(structures_, {}, [](const auto& entry) { return entry.second.last_use; });
    for (const Plan& plan : oldest->second.plans) retire(plan);
    structures_.erase(oldest);
  }

  Structure& structure_of(const Job& job, const std::vector<i64>& sizes) {
    Fingerprint print;
    print.add(job.function->structure);
    print.add_all(job.results);
    for (const Job::Argument& argument : job.arguments) print.add(argument.array.has_value());
    print.add(static_cast<int>(job.device.kind));
    print.add(job.device.ordinal);
    const Digest key = print.digest();
    if (!structures_.contains(key)) {
      make_room();
      structures_[key] = {sizes, open_at_first(job, sizes), job.function->model_owners};
    }
    Structure& structure = structures_.at(key);
    structure.last_use = ++uses_;
    return structure;
  }

  TurnMutex mutex_;
  /// By the device and its number of workers.
  std::map<std::pair<std::string, i64>, SharedMemory> memories_;
  std::unordered_map<Digest, Structure, DigestHash> structures_;
  std::uint64_t uses_ = 0;
  Stats retired_;
};

PlanCache& cache() {
  // Never destroyed: at exit, a GPU's driver may be gone first.
  static auto* const instance = new PlanCache;
  return *instance;
}

/// The arrays that the results are written into. The model makes those that are small and on the host.
NamedArrays destinations(const Job& job, const Plan& plan) {
  const std::vector<const TensorType*> types = job.function->types();
  const std::size_t least_bytes = job.device.is_host() ? kLeastReusedHostBytes : 1;
  NamedArrays out;
  for (std::size_t i = 0; i < job.results.size(); ++i) {
    const std::string& name = plan.source->outputs()[i].name;
    const TensorType& type = *types[job.results[i]];
    if (const auto donor = plan.source->donors()[i]) {
      out.emplace(name, *job.arguments[*donor].array);
    } else if (type.bytes() >= least_bytes) {
      out.emplace(name, plan.memory->results.make_array(type.dtype, type.shape, plan.model->backend()));
    }
  }
  return out;
}

}  // namespace

std::vector<Array> run(const Job& job, bool& has_overwritten) {
  const Plan plan = cache().plan_for(job);
  const std::vector<Array> inputs = plan.source->inputs_for(job);
  const Binding binding = plan.model->bind(shapes_of(inputs));
  const NamedArrays out = destinations(job, plan);
  has_overwritten = std::ranges::any_of(plan.source->donors(), &std::optional<int>::has_value);
  std::vector<Array> results;
  if (binding.variant.has_sections()) {
    const NamedArrays named = plan.model->sectioned().run(inputs, out);
    for (const TensorInfo& output : plan.source->outputs()) results.push_back(named.at(output.name));
  } else {
    results = plan.model->run(binding, inputs, out);
  }
  if (++plan.memory->runs % kRunsBetweenTrims == 0 || plan.is_new) plan.memory->contexts->trim(kKeptWorkingBytes);
  return results;
}

Report explain(const Job& job, const ExplainOptions& options) {
  const auto [source, model, memory, is_new] = cache().plan_for(job);
  NamedArrays inputs;
  for (Array& array : source->inputs_for(job)) inputs.emplace(source->inputs()[inputs.size()].name, std::move(array));
  return Model(model).explain(inputs, options);
}

}  // namespace fusile::lazy

fusile::Stats fusile::tensor_stats() { return lazy::cache().stats(); }
