#include "frontend/tensor/queue.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "frontend/tensor/batch.h"
#include "frontend/tensor/tracing.h"

namespace fusile::lazy {
namespace {

// So many operations, and at most twice as many, wait before they run unasked.
constexpr std::size_t kMostWaiting = 1024;
// And so much data that only they still need.
constexpr std::size_t kMostStrandedBytes = std::size_t{256} << 20U;

using Lock = std::unique_lock<std::mutex>;

/// Says where to cut a stream of operations. If it repeats, every cut falls at the same point of a trip, so the parts
/// have one plan: that is where the hash of the last operations is least.
class Cutter {
 public:
  bool cuts_after(const Operation& operation, std::size_t waiting) {
    recent_ = (recent_ << 1U) + operation.structure.low;
    if (waiting < kMostWaiting) least_ = std::min(least_, recent_);
    return waiting >= 2 * kMostWaiting || (waiting >= kMostWaiting && recent_ <= least_);
  }
  void restart() { least_ = std::numeric_limits<std::uint64_t>::max(); }

 private:
  std::uint64_t recent_ = 0;
  std::uint64_t least_ = std::numeric_limits<std::uint64_t>::max();
};

class Queue {
 public:
  void add(const Tensors& results, const Node& node) {
    Lock lock(mutex_);
    for (const Tensor& result : results) waiting_.emplace_back(result.impl());
    ++operations_;
    for (const Tensor& operand : node.operands) {
      if (operand.impl()->array) unchecked_bytes_ += operand.impl()->array->bytes();
    }
    const bool is_long = cutter_.cuts_after(*node.operation, operations_);
    if (runner_ || (!is_long && (node.operation->role == Role::Call || !strands_too_much()))) return;
    const Turn turn(*this, lock);
    const Tensors roots = related_ends({}, /*all=*/true);
    waiting_.clear();  // Even if the run fails, so that the next operation does not fail too.
    run_all(roots, lock);
  }

  void evaluate(const Tensors& wanted) {
    Lock lock(mutex_);
    if (std::ranges::none_of(wanted, [](const Tensor& x) { return x.impl()->is_waiting(); })) return;
    const Turn turn(*this, lock);
    try {
      run_all(related_ends(wanted, /*all=*/false), lock);
    } catch (const Error&) {
      // The fault may lie in a tensor that only shares work with these.
      run_all(wanted, lock);
    }
  }

  Report explain(const Tensors& wanted, const ExplainOptions& options) {
    Lock lock(mutex_);
    const Turn turn(*this, lock);
    const std::vector<Node*> nodes = collect(wanted, &Node::is_waiting);
    const auto is_of_call = [](const Node* node) { return is_call(*node) || is_part_of_call(*node); };
    const auto calls = std::ranges::count_if(nodes, [](const Node* node) { return is_call(*node); });
    if (calls > 1 || !std::ranges::all_of(nodes, is_of_call)) run_calls(wanted, lock);
    const Batch batch(related_ends(wanted, /*all=*/false));
    if (batch.is_empty()) fail("explain: these tensors have been computed already");
    const Unlocking unlocked(lock);
    return batch.explain(options);
  }

  Array read(const Tensor& x) {
    evaluate({x});
    const Lock lock(mutex_);
    return x.impl()->array.value();
  }

 private:
  /// One thread at a time runs operations, mostly without the lock, so that others can queue theirs.
  class Turn {
   public:
    Turn(Queue& queue, Lock& lock) : queue_(queue) {
      if (queue.runner_ == std::this_thread::get_id()) fail("a tensor cannot be read while its program is compiled");
      queue.is_free_.wait(lock, [&] { return !queue.runner_; });
      queue.runner_ = std::this_thread::get_id();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      queue_.forget_finished();
      queue_.runner_.reset();
      queue_.is_free_.notify_all();
    }

   private:
    Queue& queue_;
  };

  class Unlocking {
   public:
    explicit Unlocking(Lock& lock) : lock_(lock) { lock.unlock(); }
    Unlocking(const Unlocking&) = delete;
    Unlocking& operator=(const Unlocking&) = delete;
    ~Unlocking() { lock_.lock(); }

   private:
    Lock& lock_;
  };

  static bool is_call(const Node& node) {
    return node.kind == Kind::Result && node.is_waiting() && node.operation->role == Role::Call;
  }

  /// One that has failed has let go of its call.
  static bool is_part_of_call(const Node& node) {
    return node.kind == Kind::Part && node.is_waiting() && !node.failure && is_call(*node.operands[0].impl());
  }

  void forget_finished() {
    std::erase_if(waiting_, [](const std::weak_ptr<Node>& entry) {
      const std::shared_ptr<Node> node = entry.lock();
      return !node || !node->is_waiting() || node->failure;
    });
    operations_ = std::min(operations_, waiting_.size());
    unchecked_bytes_ = 0;
    if (operations_ < kMostWaiting) cutter_.restart();
  }

  [[nodiscard]] Tensors alive() const {
    Tensors tensors;
    for (const std::weak_ptr<Node>& entry : waiting_) {
      if (std::shared_ptr<Node> node = entry.lock(); node && node->is_waiting()) tensors.emplace_back(std::move(node));
    }
    return tensors;
  }

  bool strands_too_much() {
    if (unchecked_bytes_ < kMostStrandedBytes) return false;
    unchecked_bytes_ = 0;
    std::unordered_map<const Node*, i64> uses;
    std::size_t bytes = 0;
    const Tensors users = alive();
    for (const Tensor& user : users) {
      for (const Tensor& operand : user.impl()->operands) {
        const std::shared_ptr<Node>& node = operand.impl();
        if (node->array && ++uses[node.get()] == node.use_count()) bytes += node->array->bytes();
      }
    }
    return bytes >= kMostStrandedBytes;
  }

  /// `wanted`, and the waiting tensors that no other needs: all, or those that share work with `wanted`. Computing
  /// these later would repeat that work.
  [[nodiscard]] Tensors related_ends(const Tensors& wanted, bool all) const {
    const Tensors queued = alive();
    std::unordered_map<const Node*, std::vector<const Node*>> users;
    for (const Tensor& user : queued) {
      for (const Tensor& operand : user.impl()->operands) users[operand.impl().get()].push_back(user.impl().get());
    }
    std::unordered_set<const Node*> related;
    std::vector<const Node*> pending;
    const auto relate = [&](const Node* node) {
      if (node->is_waiting() && related.insert(node).second) pending.push_back(node);
    };
    for (const Tensor& x : wanted) relate(x.impl().get());
    while (!pending.empty()) {
      const Node* node = pending.back();
      pending.pop_back();
      for (const Tensor& operand : node->operands) relate(operand.impl().get());
      if (const auto found = users.find(node); found != users.end()) std::ranges::for_each(found->second, relate);
    }
    Tensors ends = wanted;
    for (const Tensor& x : queued) {
      if (!users.contains(x.impl().get()) && (all || related.contains(x.impl().get()))) ends.push_back(x);
    }
    return ends;
  }

  static void run(const Tensors& roots, Lock& lock) {
    Batch batch(roots);
    if (batch.is_empty()) return;
    try {
      const Unlocking unlocked(lock);
      batch.run();
    } catch (const Error& error) {
      batch.abandon(error);
      throw;
    }
    batch.commit();
  }

  /// Each alone, so that its plan does not depend on what is done with its results.
  static void run_calls(const Tensors& roots, Lock& lock) {
    std::map<std::uint64_t, Tensors> parts_by_call;
    const auto note = [&](const Tensor& x) {
      const Node& node = *x.impl();
      if (!is_part_of_call(node)) return;
      parts_by_call[node.operands[0].impl()->serial].push_back(x);
    };
    std::ranges::for_each(roots, note);
    for (const Node* node : collect(roots, &Node::is_waiting)) std::ranges::for_each(node->operands, note);
    for (const auto& [serial, parts] : parts_by_call) run(parts, lock);
  }

  static void run_all(const Tensors& roots, Lock& lock) {
    run_calls(roots, lock);
    // Those without a device come last, so that they are computed where they are needed.
    std::map<std::pair<bool, std::string>, Tensors> by_device;
    for (const Tensor& x : roots) by_device[{!x.impl()->device, name_of(x.device())}].push_back(x);
    if (by_device.size() == 2 && by_device.contains({false, "cpu"}) && by_device.rbegin()->first.first) {
      run(roots, lock);
      return;
    }
    for (const auto& [device, own] : by_device) run(own, lock);
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Node>> waiting_;
  std::size_t operations_ = 0;
  /// Read by the operations since the last look at what is stranded.
  std::size_t unchecked_bytes_ = 0;
  Cutter cutter_;
  std::optional<std::thread::id> runner_;
  std::condition_variable is_free_;
};

Queue& queue() {
  // Never destroyed: other threads may outlive `main`. In a forked child, the old one may be another thread's for good.
  static Queue* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new Queue; });
    return new Queue;
  }();
  return *instance;
}

std::shared_ptr<Node> make_node(const std::shared_ptr<const Operation>& operation, Tensors operands, TensorType type) {
  auto node = std::make_shared<Node>(Kind::Result, std::move(type));
  node->trace = current_trace();
  for (const Tensor& operand : operands) {
    const Node& source = *operand.impl();
    if (source.device && node->device && source.device != node->device) {
      fail("{}: the operands lie on {} and on {}; move one with to_device", operation->name, name_of(*node->device),
           name_of(*source.device));
    }
    if (source.device) node->device = source.device;
    // The function that is being traced may have started this thread.
    if (!node->trace && source.is_traced()) node->trace = source.trace;
  }
  node->operation = operation;
  node->operands = std::move(operands);
  return node;
}

bool has_one_result(const Operation& operation) { return operation.rule != nullptr; }

}  // namespace

Tensors enqueue(const std::shared_ptr<const Operation>& operation, Tensors operands) {
  const bool is_single = has_one_result(*operation);
  const std::shared_ptr<Node> node =
      make_node(operation, std::move(operands), is_single ? operation->results[0] : TensorType{});
  Tensors results;
  if (is_single) results.emplace_back(node);
  for (int position = 0; !is_single && position < std::ssize(operation->results); ++position) {
    auto part = std::make_shared<Node>(Kind::Part, operation->results[position], node->device);
    part->position = position;
    part->trace = node->trace;
    part->operands = {Tensor(node)};
    results.emplace_back(std::move(part));
  }
  if (!node->trace) queue().add(results, *node);
  return results;
}

Tensor enqueue_single(const std::shared_ptr<const Operation>& operation, Tensors operands, bool weak) {
  Tensor result(make_node(operation, std::move(operands), operation->results.front()));
  Node& node = *result.impl();
  node.is_weak = weak;
  if (!node.trace) queue().add({result}, node);
  return result;
}

Tensor enqueue(Operation operation, Tensors operands, Rule rule, bool weak) {
  operation.rule = rule;
  const std::shared_ptr<const Operation> completed = complete(std::move(operation), operands);
  return enqueue_single(completed, std::move(operands), weak);
}

Tensors enqueue_list(Operation operation, Tensors operands, ListRule rule) {
  operation.list_rule = rule;
  const std::shared_ptr<const Operation> completed = complete(std::move(operation), operands);
  return enqueue(completed, std::move(operands));
}

Tensor create(Operation operation, Tensors operands, Rule rule, std::optional<Device> device) {
  if (device) operands.push_back(data(Array::borrow(*device, nullptr, DType::UInt8, {0}), device));
  operation.rule = rule;
  const std::shared_ptr<const Operation> completed = complete(std::move(operation), operands);
  Tensor result(make_node(completed, std::move(operands), completed->results.front()));
  if (!result.impl()->trace) queue().evaluate({result});
  return result;
}

Array read(const Tensor& x) { return queue().read(x); }

}  // namespace fusile::lazy

namespace fusile {

void evaluate(const Tensors& tensors) { lazy::queue().evaluate(tensors); }
Report explain(const Tensors& tensors, const ExplainOptions& options) {
  return lazy::queue().explain(tensors, options);
}

}  // namespace fusile
