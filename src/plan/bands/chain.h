// Steps that run band by band. A root that is both written and read within a chain becomes a ring
// of a few rows. Each stage writes only rings, or is a sink and writes only whole tensors.
#pragma once

#include "plan/bands/row_flow.h"
#include "plan/leg.h"

namespace rabbet {

// Grows backward from its last step, so that each stage joins after all of its readers.
class Chain {
 public:
  Chain(const RowFlow& flow, int64_t last, int64_t pixels);

  // Takes in one more step; false if neither that nor any longer chain is possible.
  bool grow();
  // False while a ring has a writer that is still outside.
  bool is_closed() const { return !members_.empty() && earliest_writer_ >= first(); }
  int64_t first() const { return last_ + 1 - std::ssize(members_); }
  // The ring sizes here are estimates; `schedule` finds the true ones.
  Leg estimate() const;

  struct Member {
    int64_t rows;  // In a band.
    bool is_sink;
  };
  const Member& member(int64_t step) const { return members_[last_ - step]; }
  int64_t last() const { return last_; }
  // An image is cut into shares, one for each thread, and those into slabs, so that a thread that
  // is early can take over the end of another's share.
  int64_t shares() const { return shares_; }
  int64_t slabs_of_share() const;
  int64_t lanes() const { return lanes_; }

 private:
  // What a root's readers want of it, in rows counted from where the sinks stand.
  struct Demand {
    int64_t root;
    int64_t low, high;
    int64_t rows;  // At a time.
    int64_t halo;  // That a slab has in common with its neighbours.
    bool is_ring = false;
  };
  Demand* demand_on(int64_t root);
  bool make_ring(Demand& demand, int64_t granule);
  void add_cost(int64_t step, int64_t rows, int64_t halo);

  const RowFlow& flow_;
  int64_t last_, pixels_, shares_ = 1, lanes_ = 1;
  std::vector<Member> members_;
  std::vector<Demand> demands_;
  int64_t earliest_writer_;
  Cost cost_;
  int64_t whole_bytes_ = 0, ring_bytes_ = 0;

  double halo_seconds_ = 0;   // What it costs to start within an image.
  double inner_traffic_ = 0;  // The bytes of rings and weights that one thread moves.
};

// The step's leg on whole tensors, but for the bytes that it saves by working in place.
Leg whole_leg(const RowFlow& flow, int64_t step);

}  // namespace rabbet
