#include "sampling/state_history.h"

#include <utility>

#include "safe/settings.h"

namespace segvcatch::watch {
namespace {

constexpr size_t kWays = 4;
constexpr int kFewLooks = 8;
constexpr int kManyLooks = 128;
constexpr int kWeightOfNew = 4;  // against a return's
constexpr int kDoubtOfReturn = 16;
constexpr int kMostDoubt = 64;
// A cycle that takes longer than this and than the hang limit is taken for work.
constexpr Microseconds kLeastMemory = 10 * kSecond;
constexpr Microseconds kLeastBusyMemory = 120 * kSecond;  // the states of a fast loop are met only by chance

// That of those calls, or else the weakest.
Loop::Doubt& find_doubt(Loop& loop, uint32_t calls) {
  const auto strength = [calls](const Loop::Doubt& doubt) { return doubt.calls == calls ? -1 : doubt.count; };
  return *std::min_element(std::begin(loop.doubts), std::end(loop.doubts),
                           [&](auto& a, auto& b) { return strength(a) < strength(b); });
}

// The outermost frame that differs.
size_t find_changed_depth(const State& a, const State& b) {
  return std::mismatch(std::begin(a.outer), std::end(a.outer), b.outer).first - a.outer;
}

}  // namespace

StateHistory::Seen& StateHistory::find_slot(uint64_t hash) {
  Seen* const first = seen_ + (hash >> 32) % (std::size(seen_) / kWays) * kWays;
  Seen* const found = std::find_if(first, first + kWays, [hash](const Seen& seen) { return seen.hash == hash; });
  if (found != first + kWays) return *found;
  return *std::min_element(first, first + kWays, [](auto& a, auto& b) { return a.last_second < b.last_second; });
}

StateHistory::Age StateHistory::remember(uint64_t hash, const Loop& loop, bool is_busy) {
  hash += salt_;
  const auto second = static_cast<uint32_t>(clock::coarse_now() / kSecond);
  const Microseconds memory = std::max(settings::current().hang_time, is_busy ? kLeastBusyMemory : kLeastMemory);
  Seen& seen = find_slot(hash);
  const bool is_known = seen.hash == hash && second - seen.last_second <= memory / kSecond;
  seen = {hash, is_known ? seen.first_visit : visits_, second};
  if (!is_known) return Age::kNew;
  return seen.first_visit >= loop.away_since ? Age::kRecent : Age::kOld;
}

// A loop has far fewer values than states, so it is known by those first.
void StateHistory::note(const State& state, Trail& trail, Visit& visit) {
  ++visit.looks;
  if (state.whole == 0) return;
  visit.peak = std::max(visit.peak, state.integers);
  const State previous = std::exchange(trail.latest, state);
  const Age of_values = remember(state.values, trail.loop, visit.is_busy);
  const Age of_whole = remember(state.whole, trail.loop, visit.is_busy);
  visit.same_in_a_row = state.whole == previous.whole ? visit.same_in_a_row + 1 : 0;
  if (visit.same_in_a_row != 0) return;
  const Age age = state.values != previous.values ? of_values : of_whole;
  ++visit.changes;
  visit.ends_new = age == Age::kNew;

  Loop& loop = trail.loop;
  const auto calls = static_cast<uint32_t>(state.calls >> 32);
  Loop::Doubt& doubt = find_doubt(loop, calls);
  const int doubted = doubt.calls == calls ? doubt.count : 0;
  const size_t depth = find_changed_depth(state, previous);
  // Work that is all inside calls comes back to the same caller between them.
  const bool is_back_in_caller = visit.is_busy && depth < State::kOuterFrames && state.outer[depth] == 0;
  if (age != Age::kNew && is_back_in_caller && !loop.is_known) return;
  if (age == Age::kRecent) {
    ++loop.repeats;
  } else if (age == Age::kOld) {
    ++visit.returns;
    ++returns_;
    loop.depth = std::exchange(loop.is_known, true) ? std::min(loop.depth, depth) : depth;
    loop.evidence = visit.is_busy ? std::max(loop.evidence - 1, 0) : 0;
    if (visit.is_busy) doubt = {calls, std::min(doubted + kDoubtOfReturn, kMostDoubt)};
  } else {
    ++visit.new_states;
    visit.has_left_loop |= loop.is_known && depth < loop.depth;
    // Work whose outer loop has no variable returns too, but not within the calls that give its new states.
    if (doubted == 0) loop.evidence += kWeightOfNew;
    if (doubted != 0) --doubt.count;
  }
}

// Most threads are working, and get only a glance.
bool StateHistory::is_enough(const Loop& loop, const Visit& visit) {
  constexpr Microseconds kUsualCost = 400;
  if (!loop.is_known && loop.repeats == 0) {
    return visit.looks == kFewLooks || visit.same_in_a_row == 3 || (visit.looks > 1 && visit.cost > kUsualCost);
  }
  const bool is_settled = visit.returns >= 4 && visit.returns > 2 * visit.new_states;
  return is_settled || visit.looks == kManyLooks || visit.same_in_a_row == kFewLooks || visit.cost > 8 * kUsualCost;
}

bool StateHistory::conclude(Loop& loop, const Visit& visit) {
  constexpr int kRepeatsOfNewLoop = 3;
  const bool is_away = visit.returns == 0 && (visit.new_states != 0 || loop.visits_away != 0);
  if (!is_away) loop.visits_away = loop.repeats = 0;
  if (is_away && visit.new_states != 0) ++loop.visits_away;
  const bool is_elsewhere =
      is_away && (!loop.is_known || loop.repeats >= kRepeatsOfNewLoop || loop.visits_away >= (visit.is_busy ? 3 : 2));
  const bool is_over = is_elsewhere || (loop.is_pending && visit.changes == 0);
  const bool moved = is_over || visit.has_left_loop || loop.evidence >= 4 * kWeightOfNew;
  loop.is_pending = visit.ends_new && !moved;
  if (moved) loop.evidence = 0;
  if (is_over) loop = {};
  return moved;
}

// A very fast loop frees its counter while that is read, and what takes its place may repeat. The right readings rise.
bool StateHistory::is_counting(Trail& trail, const Visit& visit) {
  constexpr int kRises = 5;
  trail.rises = visit.is_busy && visit.peak > trail.peak ? trail.rises + 1 : 0;
  trail.peak = std::max(trail.peak, visit.peak);
  return trail.rises == kRises;
}

}  // namespace segvcatch::watch
