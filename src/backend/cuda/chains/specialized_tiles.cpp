#include "backend/cuda/chains/specialized_tiles.h"

#include <algorithm>

#include "backend/cuda/chains/fragment_tiles.h"
#include "backend/cuda/chains/key_range.h"
#include "backend/cuda/chains/specialized_plan.h"
#include "backend/cuda/dialect.h"
#include "backend/cuda/products/wgmma.h"
#include "backend/gpu/steps.h"

namespace fusile::cuda {

namespace {

class SpecializedTiles final : public FragmentTiles {
 public:
  SpecializedTiles(const Task& task, const Chain& chain, const SpecializedChain& special, const SpecializedPlan& plan,
                   Part& part)
      : FragmentTiles(task, chain, special.operands, plan, part),
        special_(special),
        own_(plan),
        keys_(side_of(special.pass->fold.axes)) {
    lay_out_slots();
  }

  void for_each_tile_of_rows(Scope& scope, const ChainPlace& /*place*/, const Body& body) override {
    declare_loop();
    code_.open("if (loop.is_producer())");
    code_.line("Loop::become_producer();");
    code_.line("await_inputs();");
    write_producer(open_tiles(scope));
    code_.close();
    code_.line("return;");
    code_.close();

    code_.line("loop.become_consumer();");
    code_.line("await_inputs();");
    declare_warp_row();
    code_.line("constexpr i32 warp_key = 0;");
    for (const auto& [id, link] : operands_->links()) {
      product_of(*operands_, link, plan_).declare(code_, fmt::format("product{}", id), task_.target);
    }
    Scope inside = open_tiles(scope);
    if (own_.own_left_bytes > 0) fill_own_lefts(inside);
    body(inside);
    code_.close();
  }

  void stream(Scope& outside, const ChainPass& pass, std::span<const std::string> /*maxima*/,
              const Body& body) override {
    Scope scope = outside;
    code_.open("/* the keys, in tiles of {} */", keys_.size);
    for (const auto& [id, link] : operands_->links()) {
      if (!link.sums_keys()) code_.line("pin({});", (sums_[id] = FragmentTiles::declare_sums(id))[0]);
      if (!link.left) code_.line("u32 packed{}[{}][4];", id, depth_of(link).size / kWgmmaDepth);
    }
    pin_sums(true);

    const std::optional<Expr> pairs = exact_div(keys_.points(nest_), 2);
    walk_ = {keys_.axes, pairs ? 2 : 1, pairs.value_or(keys_.points(nest_))};
    for (const TermId id : special_.key_values) {
      arrays_of_keys_[id] = {key_values(id, "values"), dialect().lane_type(nest_.terms[id].dtype)};
    }
    code_.open("const auto use = [&](i32 tile, u32 values, const auto& await_sums)");
    pin_sums(false);
    enter_tile_of_keys(scope, pass);
    body(scope);
    if (!has_awaited_) code_.line("await_sums();");
    for (const auto& [id, left] : kept_lefts_) {
      code_.line("renew(packed{}, tile);", id);
      code_.line("pin(packed{});", id);
    }
    code_.close(";");

    for (const auto& [id, left] : kept_lefts_) pack(id, left);
    declare_products("start_scores = [&](u32 left_slot, u32 stage)", false);
    declare_products("start_sums = [&](u32 stage)", true);
    code_.line("loop.consume({{0, {}}}, start_scores, use, start_sums);",
               scope.index(ceil_div(keys_.points(nest_), keys_.size), DType::Int32));
    pin_sums(true);
    code_.close();
  }

  Registers declare_sums(TermId product) override {
    if (!sums_.contains(product)) sums_[product] = FragmentTiles::declare_sums(product);
    return sums_.at(product);
  }

  void await_sums(const Registers& left) override {
    if (std::exchange(has_awaited_, true)) return;
    code_.line("pin({});", left[0]);
    code_.line("await_sums();");
    pin_sums(true);
  }

  /// The loop starts the products, so this only readies their left operands.
  void multiply(Scope& /*scope*/, TermId product, const Registers* left, const Registers& sums) override {
    if (left == nullptr) return;
    if (link_of(product).sums_keys()) {
      pack(product, *left);
      code_.line("pin({});", sums[0]);
    } else {
      kept_lefts_[product] = *left;
    }
  }

 private:
  [[nodiscard]] const Link& link_of(TermId id) const { return operands_->links().at(id); }

  [[nodiscard]] static bool is_own(const Link& link) { return link.left && link.left->transfer != Transfer::Tma; }

  void lay_out_slots() {
    const auto take = [](int& offset, int bytes) { return std::exchange(offset, offset + bytes); };
    std::array<int, 2> lefts{};
    for (const auto& [id, link] : operands_->links()) {
      left_offsets_[id] = take(lefts.at(is_own(link) ? 1 : 0), operands_->left_bytes(link, rows_.size));
    }
    std::array<int, 2> rights{};
    const std::vector<StagedTile>& tiles = operands_->staged(*special_.pass);
    for (const auto& [id, twin] : tiles) {
      const Link& link = link_of(id);
      rights_[id] = twin ? rights_.at(tiles[*twin].product)
                         : Right{link.sums_keys(),
                                 take(rights.at(link.sums_keys() ? 1 : 0), operands_->right_bytes(link, keys_.size))};
    }
    int values = 0;
    for (const TermId id : special_.key_values)
      value_offsets_[id] = take(values, bytes_of_key_values(nest_, id, keys_.size));
  }

  void declare_loop() const {
    code_.open("struct Shape");
    code_.line("enum : int {{ kConsumers = {}, kProducerRegisters = {}, kConsumerRegisters = {} }};",
               own_.crew.consumers, own_.crew.producer_registers, own_.crew.consumer_registers);
    code_.line("enum : bool {{ kOverlaps = {}, kSkipsTiles = {}, kSharesTiles = {} }};", own_.overlaps,
               own_.skips_tiles, special_.shares_tiles);
    code_.line("enum : int {{ kOwnLefts = {}, kLefts = {}, kLeftSlots = {} }};", own_.own_left_bytes, own_.left_bytes,
               own_.left_slots);
    code_.line("enum : int {{ kScoreTiles = {}, kSumTiles = {}, kStages = {} }};", own_.score_bytes, own_.sum_bytes,
               own_.stages);
    code_.line("enum : int {{ kKeyValues = {}, kValueSlots = {} }};", own_.value_bytes, own_.value_slots);
    code_.close(";");
    code_.line("using Loop = SpecializedChain<Shape>;");
    code_.line("Loop loop;");
  }

  /// Opens the loop over the block's tiles of rows.
  [[nodiscard]] Scope open_tiles(Scope scope) const {
    const std::array sizes{nest_.extent(nest_.batch), ceil_div(rows_.points(nest_), rows_.size)};
    const Expr count = sizes[0] * sizes[1];
    const std::string tiles = scope.index(count, DType::Int32);
    code_.line("#pragma unroll 1");
    code_.open("for (i32 turn = 0, row_tile; (row_tile = tile_for_turn(turn, {0})) < {0}; turn++)", tiles);
    const Expr tile = scope.adopt_index(InTile, count, {"row_tile", DType::Int32});
    scope.bind(ids_in(nest_.batch), scope.declare_index(Batch, sizes[0], "batch", floor_div(tile, sizes[1])));
    const Expr within = scope.declare_index(Row, sizes[1], "within", mod(tile, sizes[1]));
    rows_.declare_first(scope, scope.index(tile_from_either_end(within, sizes[1])));
    return scope;
  }

  [[nodiscard]] std::string left_tile(TermId id, std::string_view slot) const {
    const Link& link = link_of(id);
    if (!is_own(link)) {
      return fmt::format("{}{{{} + {}}}", link.left->tile_type(rows_.size, depth_of(link).size), slot,
                         left_offsets_.at(id));
    }
    return fmt::format("OwnLines<{}>{{{{tile_memory_address() + {} + loop.consumer() * {}}}, loop.consumer() * {}}}",
                       link.left->tile_type(kWgmmaRows, depth_of(link).size), left_offsets_.at(id),
                       operands_->left_bytes(link, kWgmmaRows), kWgmmaRows);
  }

  [[nodiscard]] std::string right_tile(TermId id, std::string_view slot) const {
    return fmt::format("{}{{{} + {}}}", right_type(link_of(id)), slot, rights_.at(id).offset);
  }

  [[nodiscard]] std::string key_values(TermId id, std::string_view slot) const {
    return fmt::format("tile_pointer<{}>({} + {})", stored_type(nest_.terms[id].dtype), slot, value_offsets_.at(id));
  }

  void write_producer(Scope scope) const {
    write_key_range(task_, scope, *special_.pass, {rows_, keys_, kWarpThreads, 1, "nullptr", true});
    code_.open("const auto fill_lefts = [&](Slot slot)");
    for (const auto& [id, link] : operands_->links()) {
      if (!link.left || is_own(link)) continue;
      write_tma_fill(task_, scope, *link.left, rows_, depth_of(link), left_tile(id, "slot.address"), false);
    }
    code_.close(";");
    for (const bool sums : {false, true}) {
      code_.open("const auto fill_{} = [&](Slot slot, i32 tile)", sums ? "sums" : "scores");
      Scope inside = scope;
      keys_.declare_first(inside, "tile");
      for (const auto& [id, twin] : operands_->staged(*special_.pass)) {
        const Link& link = link_of(id);
        if (twin || link.sums_keys() != sums) continue;
        write_tma_fill(task_, inside, link.right, side_of(link.columns), depth_of(link), right_tile(id, "slot.address"),
                       false);
      }
      code_.close(";");
    }
    code_.open("const auto fill_values = [&](Slot slot, i32 tile)");
    if (!special_.key_values.empty()) write_key_values(scope);
    code_.close(";");
    code_.line("loop.produce(range, fill_lefts, fill_scores, fill_sums, fill_values);");
  }

  /// All of a lane's loads are under way before its first store.
  void write_key_values(Scope scope) const {
    const int each = keys_.size / kWarpThreads;
    keys_.declare_first(scope, "tile");
    for (const TermId id : special_.key_values)
      code_.line("{} of_key{}[{}];", stored_type(nest_.terms[id].dtype), id, each);
    const auto open_keys = [&] {
      code_.line("#pragma unroll");
      code_.open("for (i32 n = 0, key = thread % kWarpThreads; n < {}; n++, key += kWarpThreads)", each);
    };
    open_keys();
    Work work;
    for (const TermId id : special_.key_values) {
      work.outputs[id] = {fmt::format("of_key{}", id), dialect().lane_type(nest_.terms[id].dtype)};
    }
    scope.bind(keys_.axes, keys_.enter(scope, Column, "key", 1, Side::Beyond::Clamp).index);
    write_lane(scope, "n", work);
    code_.close();
    open_keys();
    for (const TermId id : special_.key_values)
      code_.line("{}[key] = of_key{}[n];", key_values(id, "slot.address"), id);
    code_.close();
  }

  void fill_own_lefts(const Scope& scope) const {
    code_.open("loop.fill_own_lefts([&]");
    for (const auto& [id, link] : operands_->links()) {
      if (!is_own(link)) continue;
      write_fill(scope, *link.left, rows_, depth_of(link), left_tile(id, ""), kWarpgroupThreads,
                 "thread % kWarpgroupThreads");
    }
    code_.close(");");
  }

  /// Pins the sums, or else the scores.
  void pin_sums(bool of_keys) const {
    for (const auto& [id, link] : operands_->links()) {
      if (link.sums_keys() == of_keys) code_.line("pin({});", sums_.at(id)[0]);
    }
  }

  void pack(TermId product, const Registers& left) const {
    code_.line("pack_fragments<{}>(packed{}, {});", dialect().type(link_of(product).right.dtype), product, left[0]);
    code_.line("pin(packed{});", product);
  }

  /// A function that starts the sums, or else the scores.
  void declare_products(std::string_view header, bool of_keys) const {
    code_.open("const auto {}", header);
    for (const auto& [id, link] : operands_->links()) {
      if (link.sums_keys() != of_keys) continue;
      const std::string right =
          right_tile(id, fmt::format("Loop::{}Tiles::address(stage)", rights_.at(id).is_of_sum ? "Sum" : "Score"));
      if (link.left) {
        code_.line("product{}.start_tile({}, {}, {}, {});", id, sums_.at(id)[0],
                   left_tile(id, "Loop::Lefts::address(left_slot)"),
                   is_own(link) ? "0" : fmt::format("loop.consumer() * {}", kWgmmaRows), right);
      } else {
        code_.line("product{0}.start_packed({1}, packed{0}, {2});", id, sums_.at(id)[0], right);
      }
    }
    code_.close(";");
  }

  /// Where a right operand lies in a stage.
  struct Right {
    bool is_of_sum = false;
    int offset = 0;
  };

  SpecializedChain special_;
  SpecializedPlan own_;
  Side keys_;
  std::map<TermId, int> left_offsets_;
  std::map<TermId, Right> rights_;
  std::map<TermId, int> value_offsets_;
  std::map<TermId, Registers> sums_;
  /// The left operands of the scores that earlier passes have left in registers.
  std::map<TermId, Registers> kept_lefts_;
  bool has_awaited_ = false;
};

}  // namespace

std::vector<ChainTiling> specialized_tilings(const Task& task, const Chain& chain) {
  const std::optional<SpecializedChain> special = specialize(task, chain);
  if (!special) return {};
  const Nest& nest = chain.nest;
  std::vector<ChainTiling> tilings;
  for (const SpecializedPlan& plan : specialized_plans(task, chain, *special)) {
    const Expr tiles = nest.extent(nest.batch) * ceil_div(nest.extent(nest.rows), plan.rows());
    tilings.push_back({.part = {.shared_bytes = plan.shared_bytes,
                                .awaits_inputs = true,
                                .threads = plan.threads() + kWarpgroupThreads,
                                .resident_blocks = plan.resident_blocks,
                                .owns_launch = true,
                                .description = fmt::format("in tiles of {} x {} keys, warp-specialized{}", plan.rows(),
                                                           plan.keys(), plan.overlaps ? " and overlapped" : ""),
                                .headers = {"specialized_chain.cuh"}},
                       .rows = plan.rows(),
                       .persistent_blocks = min(tiles, task.target.workers * plan.resident_blocks),
                       .spans_batch = true,
                       .cycles = plan.cycles,
                       .make_tiles = [special = *special, plan](const Task& whole, const Chain& own, Part& part) {
                         return std::make_unique<SpecializedTiles>(whole, own, special, plan, part);
                       }});
  }
  return tilings;
}

}  // namespace fusile::cuda
