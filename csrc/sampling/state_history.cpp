#include "sampling/state_history.h"

#include <utility>

#include "safe/settings.h"

namespace segvcatch::watch {
namespace {

constexpr size_t kWays = 4;
// A cycle that takes longer than this and than the hang limit is taken for work.
constexpr Microseconds kLeastMemory = 10 * kSecond;

}  // namespace

StateHistory::Seen& StateHistory::find_slot(uint64_t hash) {
  Seen* const first = seen_ + (hash >> 32) % (std::size(seen_) / kWays) * kWays;
  Seen* const found = std::find_if(first, first + kWays, [hash](const Seen& seen) { return seen.hash == hash; });
  if (found != first + kWays) return *found;
  return *std::min_element(first, first + kWays, [](auto& a, auto& b) { return a.last_second < b.last_second; });
}

void StateHistory::note(State state, Trail& trail, Visit& visit) {
  ++visit.looks;
  if (state.hash == 0) return;
  const uint64_t hash = state.hash + salt_;
  const bool is_same = std::exchange(trail.latest, hash) == hash;
  const auto second = static_cast<uint32_t>(clock::now() / kSecond);
  const Microseconds memory = std::max(settings::current().hang_time, kLeastMemory);
  Seen& seen = find_slot(hash);
  const bool is_known = seen.hash == hash && (is_same || second - seen.last_second <= memory / kSecond);
  seen = {hash, is_known ? seen.first_visit : visits_, second};
  visit.same_in_a_row = is_same ? visit.same_in_a_row + 1 : 0;
  if (is_same) return;
  const uint64_t bit = uint64_t{1} << (state.calls >> 58);
  if (!is_known) {
    ++visit.new_states;
    visit.new_calls |= bit;
  } else if (seen.first_visit != visits_) {
    ++visit.returns;
    visit.returned_calls |= bit;
  } else {
    visit.is_spinning = true;
  }
}

bool StateHistory::is_enough(const Trail& trail, const Visit& visit) {
  constexpr int kFewLooks = 6;
  constexpr int kManyLooks = 64;
  constexpr Microseconds kUsualCost = 400;
  if (visit.same_in_a_row == 3) return true;
  if (!trail.has_returned && !visit.is_spinning) return visit.looks == kFewLooks || visit.cost > kUsualCost;
  const bool is_settled =
      visit.looks >= kFewLooks && visit.returns != 0 && (visit.new_calls & ~visit.returned_calls) == 0;
  return is_settled || visit.looks == kManyLooks || visit.cost > 8 * kUsualCost;
}

// A return outweighs the new states of the same calls: those are rarer steps of the same loop. Work whose outer loop
// has no variable also returns, but between its calls.
bool StateHistory::conclude(Trail& trail, const Visit& visit) {
  const bool is_new = (visit.new_calls & ~visit.returned_calls) != 0 && (visit.returns == 0 || visit.new_states > 1);
  const bool was_pending = trail.is_pending;
  const bool moved = is_new ? !trail.has_returned || was_pending : was_pending && visit.returns == 0;
  trail.is_pending = is_new && !moved;
  trail.has_returned = visit.returns != 0 || (trail.has_returned && !moved);
  return moved;
}

}  // namespace segvcatch::watch
