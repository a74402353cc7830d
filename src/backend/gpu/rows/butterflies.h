// The intrinsic for the Fourier transform of one row by a team of neighbouring threads.
#pragma once

#include "backend/gpu/part.h"

namespace fusile {

class Butterflies {
 public:
  /// Where and by whom one transform is computed.
  struct Site {
    TermId transform = kNoTerm;
    /// Of each member that works. A shorter transform may leave members of the team idle.
    int points = 1;
    int team = 1;
    /// The team's number in its block, and the thread's in its team.
    Expr number;
    Expr member;
    /// Of the team's bins, if shared memory has offsets.
    Expr first_byte;
  };

  virtual ~Butterflies() = default;

  /// How many points of a row a thread takes best. `dtype` is that of one part of a complex number.
  [[nodiscard]] virtual int points_per_thread(i64 length, DType dtype) const = 0;
  /// The complex numbers in shared memory that a row needs.
  [[nodiscard]] virtual i64 room_for(i64 length, int points) const = 0;
  /// Whether it reads all points before it writes any, so that it may take the place of the transform that it reads.
  [[nodiscard]] virtual bool reads_before_writing() const = 0;
  /// Adds what it needs to a part whose threads are known.
  virtual void prepare(const Task& task, Part& part) const = 0;

  /// Returns the array that `TermKind::Bin` reads. All threads of the block must get here. It takes the index Column.
  virtual std::string write(const Scope& scope, Part& part, const Site& site) const = 0;
};

}  // namespace fusile
