// Walks a native stack outwards: by unwind tables where it can, and by marked guesses where it cannot.
// It may be used in a signal handler.
#pragma once

#include "safe/arch.h"

namespace segvcatch {

enum class Trust : uint8_t { kContext, kTable, kReturnAddress, kFramePointer, kScan };

View trust_name(Trust trust);
inline bool is_guess(Trust trust) { return trust == Trust::kFramePointer || trust == Trust::kScan; }
// A return address lies just past its call, which may be a function's last instruction.
inline uint64_t instruction_of(uint64_t pc, Trust trust) { return trust == Trust::kContext ? pc : pc - 1; }

class Walker {
 public:
  explicit Walker(const Registers& registers) : registers_(registers) {}

  // Moves to the caller. Returns false if there is none, or none can be found.
  bool step();

  const Registers& registers() const { return registers_; }
  Trust trust() const { return trust_; }
  bool reached_start() const { return reached_start_; }

 private:
  bool move_to(const Registers& caller, Trust trust);
  bool guess(bool has_table);

  Registers registers_;
  Trust trust_ = Trust::kContext;
  bool reached_start_ = false;
  int signal_frames_ = 0;
  size_t depth_ = 0;
};

}  // namespace segvcatch
