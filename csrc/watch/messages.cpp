// What the sensor sends to the recorder, and what it does with the answers. docs/architecture.md lists the packets.
#include "capture/environment.h"
#include "capture/threads/system_calls.h"
#include "cpython/interpreter.h"
#include "cpython/process_group.h"
#include "report/console.h"
#include "report/terminal_text.h"
#include "safe/crc32.h"
#include "safe/facts.h"
#include "sampling/proxy.h"
#include "sampling/status.h"
#include "sampling/system_wait.h"
#include "shared/protocol.h"
#include "snapshot/snapshot.h"
#include "watch/readers.h"
#include "watch/rounds.h"
#include "watch/state.h"

namespace segvcatch {
namespace {

using watch::Role;
using watch::status;
using Kind = Ending::Kind;
using Packet = TextBuffer<3 * kMaxPath>;

constexpr Microseconds kStatePeriod = shared::protocol::kStateSeconds * kSecond;
constexpr Microseconds kSlowPeriod = 60 * kSecond;  // for what has not changed
constexpr Microseconds kBetweenStates = 50 * kMillisecond;
constexpr int kStateTimeShare = 1500;
constexpr int kMostTornStates = 20;  // in a row
constexpr int kMostPacketsAtOnce = 64;
// Past this, routine packets are dropped, so that there is always room for the last one.
constexpr size_t kMostUnreadBytes = 64 << 10;
// How long an ending process waits for a recorder that says nothing. One that has just been started needs longer.
constexpr Microseconds kTimeToAnswer = kSecond;
constexpr Microseconds kTimeToStart = 3 * kSecond;

void log(View line) {
  watch::proxy::run([&] {
    Console console = {};
    console.open();
    console.write(line, Deadline::after(kSecond));
  });
}

// The role, and a 1 for each ancestor that is watched.
void note_place(View words) {
  const auto* name = std::find(std::begin(watch::kRoleNames), std::end(watch::kRoleNames), take_until(words, ' '));
  if (name != std::end(watch::kRoleNames)) status.role = static_cast<Role>(name - watch::kRoleNames);
  for (size_t i = 0; i < status.ancestors.size(); ++i) status.ancestors[i].watched = starts_with(skip(words, i), "1");
}

void take_dump(EventKind kind, View request) {
  Event event = {};
  event.kind = kind;
  event.request = request;
  snapshot::Result result;
  const masks::FaultsOpen open;
  snapshot::take(event, settings::current().timeout, snapshot::Destination::kRecorder, result);
  if (result.is_saved()) return;
  TextBuffer<1024> line("segvcatch: the ");
  line.add(event.kind_name()).add(" of pid ").number(sys::pid()).add(" has no dump: ");
  log(add_printable(line, result.problem).add('\n').view());
}

// Its system call, or "listener" where a root sleeps with a listening socket, as the master of a forking server does.
View main_wait() {
  TextBuffer<32> line;
  files::read_start("/proc/self/syscall", line);
  SystemCall call;
  if (is_digit(*line.c_str())) call.number = static_cast<long>(parse_number(line.view()));
  if (status.role == Role::kRoot && ends_with(call.name(), "nanosleep") && watch::has_listening_socket())
    return "listener";
  return call.name().empty() ? "-" : call.name();
}

bool runs_python(pid_t thread) {
  cpython::load_thread_states();
  const cpython::ThreadStates states = cpython::states_of(thread);
  return std::any_of(states.begin(), states.end(),
                     [](auto& one) { return cpython::innermost_frame(one.address) != 0; });
}

void describe(const Ending& ending, Text& words) {
  words.add("end ").number(clock::calendar()).add(' ');
  const pid_t side_thread = ending.thread != status.process ? ending.thread : 0;
  if (ending.kind == Kind::kExit) words.add("exit ").number(ending.status & 0xff).add(' ').number(side_thread);
  if (ending.kind == Kind::kExec) words.add("exec");
  if (ending.kind == Kind::kLeft) words.add("left");
  if (ending.kind != Kind::kSignal) return;
  const Termination& signal = ending.signal;
  words.add("signal ").number(signal.signal).add(' ').number(signal.sender).add(' ').number(signal.sender_uid);
}

}  // namespace

// The recorder hears at once when a stall passes half the limit, when it passes the limit, and when it ends.
int Rounds::stall_stage() const {
  const Microseconds limit = settings::current().hang_time;
  return limit == 0 ? 0 : static_cast<int>(std::min<Microseconds>(2 * status.stalled() / limit, 2));
}

void Rounds::add_status(Text& words) const {
  const Microseconds stalled = status.stalled();
  const bool is_still = stall_stage() != 0;
  words.add(' ').number(stalled / kMillisecond).add(' ').number(settings::current().hang_time / kMillisecond);
  words.add(' ').add(status.is_serving ? "serving" : (status.is_idle ? "idle" : "busy")).add(' ');
  words.add(is_still && sampler_.waits_for_own_lock() ? "lock" : (is_still ? main_wait() : "-"));
}

void Rounds::send_status() {
  TextBuffer<128> words("status");
  add_status(words);
  link_.send(words.view());
}

void Rounds::send_identity() {
  if (!status.has_ancestors) {
    status.ancestors.clear();
    if (start_ticks_ != 0) watch::load_ancestors(status.process, variables_, status.ancestors);
    status.has_ancestors = true;
  }
  sent_rank_ = status.rank();
  sent_settings_ = 0;
  const bool has_own_group = sent_rank_.is_known() && sent_rank_.number() != status.inherited_rank.number();
  TextBuffer<64> words("identity ");
  words.number(variables_.hash).add(' ').number(has_own_group).add(' ').number(link_.has_lost_a_recorder());
  needs_identity_ = !link_.send(words.view(), state::identity());
}

// A kill or an exit is uploaded too, to a destination that the program may have set itself.
void Rounds::send_settings() {
  const Settings& settings = settings::current();
  const uint32_t checksum = crc32(settings.variables.all(), 0);
  if (!settings.uploads || facts.fork.parent != 0 || std::exchange(sent_settings_, checksum) == checksum) return;
  const PassedVariables variables(settings);
  if (variables.error() == 0) link_.socket().send("settings", {}, {variables.fd()});
}

void Rounds::send_memory_history() {
  if (!has_grown_ && clock::now() - last_history_ < kSlowPeriod) return;
  last_history_ = clock::now();
  has_grown_ = false;
  link_.send("memory", state::memory_history());
}

// `kind` is "state", "news" for one that the journal needs at once, or "exiting STATUS".
void Rounds::send_state(View kind, Event event) {
  const MemoryRoom room = find_memory_room();
  has_cgroup_limit_ = room.has_cgroup_limit;
  status.memory.add_sample(room);
  const bool has_had_turn = with_readers([&] {
    const uint16_t earlier_variables = variables_.hash;
    if (!state::prepare(variables_)) return;
    if (const Rank rank = cpython::group_rank(); rank.is_known()) status.group_rank = rank;
    if (needs_identity_ || variables_.hash != earlier_variables || status.rank().number() != sent_rank_.number())
      send_identity();
    send_settings();
    send_memory_history();
    was_importing_ = sampler_.find_place(status.process).is_importing;
    // While Python shuts down it has no frames, and the last ones that it had say more.
    if (has_state_ && !runs_python(event.thread != 0 ? event.thread : status.process.load())) return send_status();
    const View text = state::current(event);
    // The last state stays until there is a whole stack to replace it with.
    const bool is_torn = status.has_torn_stack || text.empty();
    torn_states_ = is_torn ? torn_states_ + 1 : 0;
    has_news_ |= is_torn && torn_states_ < kMostTornStates;
    if (is_torn && has_state_ && event.exit_call.empty()) return send_status();
    TextBuffer<128> words(kind);
    add_status(words);
    has_state_ = link_.send(words.view(), text);
    last_whole_state_ = clock::now();
  });
  has_news_ |= !has_had_turn;
}

void Rounds::obey(View packet) {
  View words = take_until(packet, '\n');
  const View command = take_until(words, ' ');
  if (command == "place") note_place(words);
  if (command == "log") log(packet);
  if (has_ended_ || !(command == "snapshot" || (command == "hang" && stall_stage() != 0))) return;
  take_dump(command == "hang" ? EventKind::kHang : EventKind::kSnapshot, words);
  with_readers([this] { sampler_.look_after_snapshot(status.process); });
  alert_until_ = clock::now() + kSecond;  // for the line that names the dump
}

void Rounds::keep_in_touch() {
  Packet packet;
  for (int i = 0; i < kMostPacketsAtOnce && link_.receive(packet, 0); ++i) obey(packet.view());
  if (!link_.connect(false)) {
    has_news_ = false;
    if (link_.has_given_up() && facts.fork.parent == 0 && !std::exchange(has_warned_, true))
      log("segvcatch: the recorder does not run, so hangs and kills will not be explained; try `segvcatch doctor`\n");
    return;
  }
  if (link_.take_news()) {
    needs_identity_ = has_grown_ = has_news_ = true;
    has_state_ = false;
  }
  const Microseconds now = clock::now();
  const int stage = stall_stage();
  has_news_ |= wants_state.exchange(false) || status.rank().number() != sent_rank_.number();
  if (link_.socket().unread_bytes() > kMostUnreadBytes) has_news_ = false;
  const bool is_due =
      stage != sent_stage_ || ((has_news_ || now >= next_state_) && now >= last_state_ + kBetweenStates);
  if (!is_due || link_.socket().unread_bytes() > kMostUnreadBytes) return;

  // A reader takes an idle state to hold. Any other is repeated, unless that costs much, as with thousands of threads.
  const Microseconds lasts = status.is_idle ? kSlowPeriod : std::min(state_cost_ * kStateTimeShare, kSlowPeriod);
  const bool is_unchanged = status.is_idle == was_idle_ && progress_in_state_ == status.stall.last_progress();
  const bool still_holds = is_unchanged && now - last_whole_state_ < lasts && (status.is_idle || stage == sent_stage_);
  const bool is_news = std::exchange(has_news_, false);
  last_state_ = now;
  // The first state shows only imports, so the next few come sooner.
  next_state_ = now + std::clamp(now - started_, kSecond, kStatePeriod) - kSecond / 4;
  sent_stage_ = stage;
  if (still_holds && !is_news) return send_status();
  had_calls_ = watch::has_calls();
  was_idle_ = status.is_idle;
  progress_in_state_ = status.stall.last_progress();
  const Microseconds cpu_time = clock::cpu_time_of_thread(status.thread);
  send_state(is_news ? "news" : "state", {});
  state_cost_ = clock::cpu_time_of_thread(status.thread) - cpu_time;
}

void Rounds::await_journal(View words, View body, void (*extend)(Deadline)) {
  Deadline deadline = Deadline::after(status.has_recorder ? kTimeToAnswer : kTimeToStart);
  extend(deadline);
  for (Packet packet; !deadline.passed();) {
    if (link_.receive(packet, deadline.left())) {
      View rest = trim(packet.view());
      if (rest == "done") return;
      if (take_until(rest, ' ') != "hold") {
        obey(packet.view());
        continue;
      }
      const auto asked = static_cast<Microseconds>(std::min<uint64_t>(parse_number(rest), 1 << 30)) * kMillisecond;
      extend(deadline = Deadline::after(std::min(asked, settings::current().timeout)));
    } else if (!link_.connect(true)) {
      return;
    } else if (link_.take_news()) {  // the recorder was ending just then
      needs_identity_ = true;
      send_state("state", {});
      link_.send(words, body);
    }
  }
}

void Rounds::announce(const Ending& ending, void (*extend)(Deadline)) {
  if (started_ == 0) start();
  if (ending.kind == Kind::kExecFailed) {
    has_ended_ = false;
    link_.send("goes-on");
    return;
  }
  Packet packet;
  const bool had_ended = std::exchange(has_ended_, true);  // so that no dump is begun now
  for (int i = 0; i < kMostPacketsAtOnce && link_.receive(packet, 0); ++i) obey(packet.view());
  has_ended_ = had_ended || ending.kind != Kind::kExitCall;
  const bool is_failure = ending.kind == Kind::kSignal || ending.status != 0 || has_sent_dump;
  // A journal that has this process must hear of its end, even if that takes a new recorder.
  if (!(link_.socket().is_open() || is_failure || link_.has_lost_a_recorder()) || !link_.connect(true)) return;
  needs_identity_ |= link_.take_news();
  const bool is_ignored = link_.is_ignored();

  Event event = {};
  if (ending.exit_call != nullptr) {
    event.thread = ending.thread;
    event.exit_call = ending.exit_call;
    event.exit_message = ending.exit_message;
  }
  TextBuffer<128> words;
  if (ending.kind == Kind::kExitCall) {
    send_state(words.add("exiting ").number(ending.status & 0xff).view(), event);
    // A state that is read while the exception passes from handler to handler may miss it, as if it had been caught.
    last_state_ = clock::now();
    return;
  }
  if (needs_identity_ || is_failure || status.role != Role::kChild) send_state("state", event);

  TextBuffer<64> sender;
  if (ending.kind == Kind::kSignal) files::read_start(files::ProcPath(ending.signal.sender, "comm").c_str(), sender);
  describe(ending, words);
  link_.send(words.view(), sender.view());
  const bool is_needed = status.has_recorder || is_failure || link_.has_lost_a_recorder();
  const bool is_leader = status.role != Role::kChild && ending.kind != Kind::kExec && ending.kind != Kind::kLeft;
  if (is_needed && (is_leader || has_sent_dump) && !is_ignored) await_journal(words.view(), sender.view(), extend);
}

}  // namespace segvcatch
