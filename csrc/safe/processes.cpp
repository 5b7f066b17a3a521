#include "safe/processes.h"

#include <sys/prctl.h>

#include "safe/crc32.h"
#include "safe/files.h"
#include "shared/variables.h"

namespace segvcatch::watch {
namespace {

using files::ProcPath;

// A thread's name has 15 characters: this, the role, four hex digits of the hash, and seven of the time.
constexpr View kNoticePrefix = "sgv";
constexpr size_t kNoticeSize = 15;
constexpr Microseconds kTimeUnit = 100 * kMillisecond;
constexpr uint64_t kTimeRange = 1 << 28;  // ten months

bool read_notice(pid_t process, pid_t thread, Notice& notice) {
  TextBuffer<32> name;
  files::read_start(ProcPath(process, "task/").number(thread).add("/comm").c_str(), name);
  if (name.size() != kNoticeSize || !starts_with(name.view(), kNoticePrefix)) return false;
  const View fields = skip(name.view(), kNoticePrefix.size());
  const Microseconds now = clock::now();
  const uint64_t age = (now / kTimeUnit - parse_number(skip(fields, 5), 16)) % kTimeRange;
  notice = {static_cast<Notice::Role>(fields[0]), static_cast<uint16_t>(parse_number(first(skip(fields, 1), 4), 16)),
            now - static_cast<Microseconds>(age) * kTimeUnit};
  return true;
}

RankVariables variables_at_start_of(pid_t pid) {
  RankVariables variables;
  files::for_each_record(sys::File(ProcPath(pid, "environ").c_str(), O_RDONLY), '\0', [&](View entry) {
    variables.add(entry);
    return true;
  });
  return variables;
}

}  // namespace

ProcessStat stat_of(pid_t pid) {
  enum Field : uint8_t { kState = 3, kParent = 4, kFirstTime = 14, kLastTime = 17, kThreads = 20, kStart = 22 };
  ProcessStat stat = {};
  TextBuffer<512> line;
  if (pid <= 0 || !files::read_start(ProcPath(pid, "stat").c_str(), line)) return stat;
  // The name is in brackets, and may hold any character.
  const size_t name_end = line.view().rfind(')');
  Text(stat.name, sizeof stat.name).add(skip(first(line.view(), name_end), line.view().find('(') + 1));
  View rest = skip(line.view(), name_end + 2);
  for (int field = kState; field <= kStart && !rest.empty(); ++field) {
    const View value = take_until(rest, ' ');
    if (field == kState && !value.empty()) stat.state = value[0];
    if (field == kParent) stat.parent = static_cast<pid_t>(parse_number(value));
    if (field >= kFirstTime && field <= kLastTime) stat.cpu_ticks += parse_number(value);
    if (field == kThreads) stat.threads = static_cast<uint32_t>(parse_number(value));
    if (field == kStart) stat.start_ticks = parse_number(value);
  }
  stat.pid = pid;
  return stat;
}

void RankVariables::add(View entry) {
  using namespace shared::variables;
  View value = entry;
  const View name = take_until(value, '=');
  const size_t priority = std::find(std::begin(kRanks), std::end(kRanks), name) - std::begin(kRanks);
  const bool is_rank = priority < std::size(kRanks);
  if (value.empty() || !(is_rank || is_one_of(name, kLocalRanks))) return;
  hash = static_cast<uint16_t>((hash + (crc32(entry, 0) & ~1U)) | 1);  // in any order, and never 0
  if (is_rank && priority < rank_priority_) {
    rank_priority_ = priority;
    rank = static_cast<int64_t>(parse_number(value));
  }
}

void Notice::post() const {
  TextBuffer<kNoticeSize + 1> name(kNoticePrefix);
  name.add(static_cast<char>(role)).digits(rank_hash, 16, 4).digits(progress / kTimeUnit % kTimeRange, 16, 7);
  sys::call(SYS_prctl, PR_SET_NAME, name.c_str());
}

pid_t Notice::find(pid_t process, Notice& notice) {
  pid_t watcher = 0;
  files::for_each_numbered_entry(ProcPath(process, "task").c_str(), [&](pid_t thread) {
    if (watcher == 0 && thread != process && read_notice(process, thread, notice)) watcher = thread;
  });
  return watcher;
}

void load_ancestors(pid_t pid, const RankVariables& own, bool look_for_watchers, Ancestors& ancestors) {
  ancestors.clear();
  for (ProcessStat stat = stat_of(stat_of(pid).parent); stat.pid != 0 && !ancestors.full();
       stat = stat_of(stat.parent)) {
    Notice notice = {};
    const bool watched = look_for_watchers && Notice::find(stat.pid, notice) != 0;
    const bool may_be_same = own.hash != 0 && (ancestors.empty() || ancestors.end()[-1].same_rank);
    ancestors.add({stat, watched, may_be_same && variables_at_start_of(stat.pid).hash == own.hash});
  }
}

}  // namespace segvcatch::watch
