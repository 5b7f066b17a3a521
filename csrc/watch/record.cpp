#include "watch/record.h"

#include "capture/election.h"
#include "safe/soft_errors.h"
#include "shared/file_names.h"

namespace segvcatch {

void Record::start() {
  Event event = {};
  event.describe_calling_thread();
  Text id(id_, sizeof id_);
  add_new_id(event, id);
  first_time_ = event.time;
  path_[0] = '\0';
  partial_path_ = nullptr;
  owner_ = event.pid;
}

const Environment& Record::load_environment(const Settings& settings) {
  soft_errors::clear();
  workspace_.environment.load(settings);
  return workspace_.environment;
}

// The text stays in the buffer. Only one that overflows it is passed on in pieces, and is then lost.
long Record::discard(void* record, View bytes) {
  auto& self = *static_cast<Record*>(record);
  self.content_ = bytes.size() < sizeof self.buffer_ ? bytes : View();
  return self.content_.empty() ? -EFBIG : 0;
}

void Record::prepare(const Settings& settings) {
  Event event = {};
  event.kind = EventKind::kKilled;
  event.describe_calling_thread();
  Capture capture = {event, settings, Budget::of(event, settings.timeout), workspace_, {buffer_, sizeof buffer_},
                     0,     true};
  capture.in_collector = false;
  workspace_.json.start(capture.buffer, discard, this);
  capture.write_record(id_);
  workspace_.json.finish();
}

void Record::save(const Settings& settings) {
  DumpFile& file = workspace_.file;
  bool is_saved = content_.empty();
  for_each_dump_folder(settings, [&](const DumpFile::Folder& folder) {
    if (is_saved) return;
    file.choose(folder, {first_time_, owner_, id_, shared::file_names::kRecordSuffix}, settings.timeout);
    partial_path_ = file.partial_path();
    is_saved = write(file);
    partial_path_ = nullptr;
    election::wait_if_crashing();
  });
}

// A crash removes the record, which must not come back.
bool Record::write(DumpFile& file) const {
  const Claim& crash = election::crashing_thread;
  if (crash.is_held() || DumpFile::append_to(&file, content_) != 0 || crash.is_held() || file.commit() != 0) {
    file.discard();
    return false;
  }
  if (file.path() != path_) remove();
  Text(path_, sizeof path_).add(file.path());
  return true;
}

void Record::remove() {
  if (path_[0] != '\0') sys::call(SYS_unlinkat, AT_FDCWD, path_, 0);
  path_[0] = '\0';
}

void Record::remove_for_crash(pid_t pid, Deadline deadline) {
  if (pid != owner_) return;
  // A crash does not stop the watcher.
  wait_until(deadline, [] { return partial_path_ == nullptr; });
  if (const char* partial = partial_path_) sys::call(SYS_unlinkat, AT_FDCWD, partial, 0);
  remove();
}

}  // namespace segvcatch
