// A stretch of a block that is one graph, and so one fused program.
//
// A section starts where the one before it stopped. It is traced when a run first gets there, with the shapes and the
// numbers of that run as hints, and it has variants like a whole model. That is how a size that depends on data becomes
// a symbol: it is read between two sections.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "compile/pipeline.h"
#include "compile/variant_cache.h"
#include "execute/sections/datum.h"
#include "flow/obstacle.h"
#include "flow/script.h"

namespace fusile::sections {

/// What all sections of a model have in common.
struct Setup : Toolchain {
  const flow::Script& script;
};

/// A value from before the section, as its trace took it. Each size and number is a constant or a symbol of its own.
struct Parameter {
  /// Or else the number of an answer.
  bool is_variable = true;
  int key = 0;
  Type type;
  /// If it was taken as numbers. Otherwise it is an input of the graph.
  std::optional<std::vector<Expr>> numbers;
  /// Then the trace has only passed it on.
  bool is_list = false;
};

/// A value that the section leaves behind.
struct Product {
  /// A variable's datum, as it is.
  struct Forwarded {
    flow::Variable variable;
  };
  /// A variable's elements, in another shape.
  struct Reshaped {
    flow::Variable variable;
  };
  struct Numbers {
    std::vector<Expr> elements;
  };
  struct Stored {
    std::size_t output;
  };
  struct List {
    std::vector<Product> items;
    bool is_absent = false;
  };

  std::variant<Forwarded, Reshaped, Numbers, Stored, List> source;
  /// Not of a list, or of what is forwarded.
  Type type;
  Steadiness steady;
};

struct SectionVariant {
  /// The values of the size symbols, if the variant serves this state of a run.
  [[nodiscard]] std::optional<std::vector<i64>> bind(const Frame& frame) const;

  Graph traced{std::make_shared<SizeEnv>()};
  /// Null on the reference device, and if the graph has no outputs.
  std::shared_ptr<const Compiled> compiled;
  std::vector<Parameter> parameters;
  /// For each input of the graph: its variable, and whether an output depends on it.
  std::vector<flow::Variable> inputs;
  std::vector<bool> is_input_read;

  /// The position of the first statement after it.
  std::size_t stop = 0;
  flow::Obstacle obstacle = flow::Obstacle::SizeFromData;
  /// Whether the host carries that statement out.
  bool is_for_host = false;
  /// The variables that it defines for later statements, and those whose life ends in it.
  std::vector<flow::Variable> defined;
  std::vector<flow::Variable> ended;
  /// The number of the question that the statement at `stop` has, and variables that are worth reading along with it.
  std::optional<int> question;
  std::vector<flow::Variable> read_along;
  bool asks_at_start = false;
  /// One for each of `defined`; then the answer, or the block's results if it ends here.
  std::vector<Product> products;

  [[nodiscard]] bool is_counted() const { return !traced.outputs().empty(); }
};

using SectionBinding = Bound<SectionVariant>;

/// Where a section starts.
struct Place {
  const flow::Block* block = nullptr;
  std::size_t position = 0;
  /// The block's results from this one on are wanted in memory, even where the host knows them.
  std::size_t first_stored_result = 0;

  auto operator<=>(const Place&) const = default;
};

/// Any number of threads may use it at once.
class Section {
 public:
  /// Compiles a variant if none serves `frame`.
  SectionBinding bind(const Setup& setup, const Place& place, const Frame& frame);

  [[nodiscard]] const VariantCache<SectionVariant>& variants() const { return variants_; }

  /// By whether a parameter is a variable, and its key: its first datum, and what has not differed from that since.
  using History = std::map<std::pair<bool, int>, Datum>;

 private:
  /// Only the thread whose turn it is to compile touches it.
  History history_;
  VariantCache<SectionVariant> variants_;
};

}  // namespace fusile::sections
