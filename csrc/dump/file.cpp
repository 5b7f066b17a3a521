#include "dump/file.h"

#include <sys/utsname.h>

#include <utility>

#include "dump/memory_file.h"
#include "safe/sys.h"
#include "shared/file_names.h"

namespace segvcatch {
namespace {

namespace names = shared::file_names;

constexpr int kReadFlags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

// The mode of the folder that holds `path` if its group shares it, and otherwise 0. store/sharing.py has the same rule.
mode_t mode_of_shared_parent(View path) {
  constexpr mode_t kShared = S_ISGID | S_IWGRP;
  struct stat status = {};
  const Path name(first(path, path.rfind('/') + 1));
  const sys::File parent(sys::call(SYS_openat, AT_FDCWD, name.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  const bool is_there = parent && sys::stat(parent.fd(), status);
  return is_there && (status.st_mode & kShared) == kShared ? status.st_mode & ALLPERMS : 0;
}

long open_new(const char* path) {
  constexpr mode_t kPrivate = S_IRUSR | S_IWUSR;
  const long fd = sys::call(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kPrivate);
  if (fd >= 0 && mode_of_shared_parent(path) != 0) sys::call(SYS_fchmod, fd, kPrivate | S_IRGRP);
  return fd;
}

long make_folders(View folder, bool may_share) {
  long result = 0;
  for (size_t end = 1; end <= folder.size(); ++end) {
    if (end == folder.size() || folder[end] == '/') {
      const Path path(first(folder, end));
      const long made = sys::call(SYS_mkdirat, AT_FDCWD, path.c_str(), S_IRWXU);
      if (const mode_t mode = made == 0 && may_share ? mode_of_shared_parent(path.view()) : 0)
        sys::call(SYS_fchmodat, AT_FDCWD, path.c_str(), mode & ~S_IRWXO);
      if (made != -EEXIST && made != -ENOENT) result = made;
    }
  }
  return result;
}

bool is_private(View folder) {
  struct stat status = {};
  return sys::stat(Path(folder).c_str(), status, AT_SYMLINK_NOFOLLOW) && S_ISDIR(status.st_mode) &&
         status.st_uid == sys::call(SYS_geteuid) && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

void add_host(Text& name) {
  utsname system = {};
  sys::call(SYS_uname, &system);
  View full = system.nodename;
  for (const char c : first(take_until(full, '.'), names::kHostCharacters)) {
    const bool is_plain = (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z') || c == '-';
    name.add(is_plain ? c : '_');
  }
}

void add_stem(Text& path, const DumpFile::Name& name) {
  for (View rest = names::kStem; !rest.empty();) {
    path.add(take_until(rest, '{'));
    const View field = take_until(rest, '}');
    if (field == "time") clock::add_compact(path, name.time);
    if (field == "host") add_host(path);
    if (field == "pid") path.number(name.pid);
    if (field == "id") path.add(first(name.id, names::kIdDigits));
  }
}

}  // namespace

void DumpFile::choose(Folder folder, Name name, Microseconds time_limit) {
  forget();
  is_spare_ = folder.is_spare;
  is_in_memory_ = false;
  time_limit_ = time_limit;
  time_taken_ = 0;
  Text path(path_, sizeof path_);
  add_stem(path.add(folder.path).add('/'), name);
  Text(partial_path_, sizeof partial_path_).add(path.add(names::kSuffix).view()).add(names::kPartialSuffix);
}

template <typename Call>
long DumpFile::timed(Call call) {
  const Microseconds start = clock::now();
  busy_ = true;
  const long result = call();
  busy_ = false;
  time_taken_ += clock::now() - start;
  clock::beat();
  return result;
}

long DumpFile::create() {
  if (is_in_memory_) return std::min(fd_ = static_cast<int>(MemoryFile::create()), 0);
  if (!ends_with(partial_path_, names::kPartialSuffix)) return -ENAMETOOLONG;
  // Making the folder takes a call for each of its parents, and mostly it is there.
  long fd = is_spare_ ? -ENOENT : open_new(partial_path_);
  if (fd == -ENOENT) {
    const long made = make_folders(folder(), !is_spare_);
    if (is_spare_ && !is_private(folder())) return made < 0 ? made : -EACCES;
    fd = open_new(partial_path_);
    if (fd == -ENOENT && made < 0) return made;
  }
  if (fd < 0) return fd;
  fd_ = static_cast<int>(fd);
  exists_ = true;
  return 0;
}

long DumpFile::write_all(View bytes) {
  // Few calls, since a network file system may take long for each. But each is also a heartbeat.
  constexpr size_t kChunkBytes = 1 << 20;
  while (!bytes.empty()) {
    if (time_taken_ > time_limit_) return -ETIMEDOUT;
    const long count =
        timed([&] { return sys::call(SYS_write, fd_, bytes.data(), std::min(bytes.size(), kChunkBytes)); });
    if (count <= 0 && count != -EINTR) return count < 0 ? count : -EIO;
    if (count > 0) bytes = skip(bytes, count);
  }
  return 0;
}

long DumpFile::append(View bytes) {
  if (const long error = fd_ >= 0 ? 0 : timed([this] { return create(); })) return error;
  return write_all(bytes);
}

long DumpFile::append_to(void* file, View bytes) { return static_cast<DumpFile*>(file)->append(bytes); }

// A network file system reports a full disk only now, and a mounted bucket a failed upload.
long DumpFile::close() {
  const long closed = timed([this] { return sys::call(SYS_close, std::exchange(fd_, -1)); });
  return closed == -ENOSPC || closed == -EDQUOT || closed == -EIO || closed == -ESTALE ? closed : 0;
}

long DumpFile::remove(const char* path) {
  return timed([path] { return sys::call(SYS_unlinkat, AT_FDCWD, path, 0); });
}

long DumpFile::copy_to(const char* path) {
  sys::File source(timed([this] { return sys::call(SYS_openat, AT_FDCWD, partial_path_, kReadFlags); }));
  if (!source) return -source.error();
  const long fd = timed([path] { return open_new(path); });
  if (fd < 0) return fd;
  fd_ = static_cast<int>(fd);
  long error = 0;
  for (long count = 1; count != 0 && error == 0;) {  // the time limit bounds it
    count = timed([&] { return source.read(copy_buffer_, sizeof copy_buffer_); });
    error = count < 0 ? count : write_all(View(copy_buffer_, count));
  }
  timed([&] { return source.close(); });
  const long closed = close();
  if (error == 0) error = closed;
  if (error != 0) remove(path);
  return error;
}

long DumpFile::commit() {
  if (const long error = close()) return error;
  const long renamed = timed([this] { return sys::call(SYS_renameat, AT_FDCWD, partial_path_, AT_FDCWD, path_); });
  if (renamed == 0) exists_ = false;
  // A link is as atomic, where a sandbox forbids renaming.
  const auto link = [this] { return sys::call(SYS_linkat, AT_FDCWD, partial_path_, AT_FDCWD, path_, 0); };
  if (renamed != 0 && timed(link) != 0) {
    // Mountpoint for S3 has neither renames nor links, but shows a new file only once it is closed.
    if (const long error = copy_to(path_)) return error;
  }
  remove_partial();
  return 0;
}

void DumpFile::discard() {
  if (fd_ >= 0) close();
  remove_partial();
}

void DumpFile::remove_partial() {
  if (exists_) remove(partial_path_);
  forget();
}

void DumpFile::forget() {
  fd_ = -1;
  exists_ = busy_ = false;
}

}  // namespace segvcatch
