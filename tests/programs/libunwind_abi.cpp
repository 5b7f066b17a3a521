// Compiles only if csrc/unwind/libunwind_api.h agrees with libunwind's own headers.
#include <libunwind.h>

#include <cstddef>
#include <type_traits>

#include "safe/arch.h"

namespace ours {
#include "unwind/libunwind_api.h"
}

#define SAME_PLACE(type, our_field, their_field) \
  static_assert(offsetof(ours::type, our_field) == offsetof(type, their_field))
#define SAME_FIELD(type, field) SAME_PLACE(type, field, field)
#define SAME_VALUE(name) static_assert(static_cast<int>(ours::name) == static_cast<int>(name))
#define HAS_ROOM(type) static_assert(sizeof(ours::type) >= sizeof(type))

// The two sets of pointer types differ in name only, so signatures are compared by the sizes of their parts.
template <typename Result, typename... Parameters>
constexpr size_t shape(Result (*)(Parameters...)) {
  size_t code = sizeof(std::conditional_t<std::is_void_v<Result>, char, Result>);
  ((code = code * 16 + sizeof(Parameters)), ...);
  return code;
}
#define SAME_FUNCTION(name) static_assert(shape(ours::name##_fn{}) == shape(decltype(&name){}))
#define SAME_ACCESSOR(name)          \
  SAME_FIELD(unw_accessors_t, name); \
  static_assert(shape(decltype(ours::unw_accessors_t::name){}) == shape(decltype(unw_accessors_t::name){}))

SAME_VALUE(UNW_EBADREG);
SAME_VALUE(UNW_EINVAL);
SAME_VALUE(UNW_ENOINFO);
SAME_VALUE(UNW_INFO_FORMAT_REMOTE_TABLE);
SAME_VALUE(UNW_SLT_MEMORY);
SAME_VALUE(UNW_SLT_REG);

HAS_ROOM(unw_cursor_t);
HAS_ROOM(unw_proc_info_t);
HAS_ROOM(unw_save_loc_t);
HAS_ROOM(unw_dyn_info_t);
HAS_ROOM(unw_accessors_t);

SAME_FIELD(unw_proc_info_t, start_ip);
SAME_FIELD(unw_proc_info_t, end_ip);
SAME_FIELD(unw_proc_info_t, unwind_info);
SAME_FIELD(unw_save_loc_t, type);
SAME_FIELD(unw_save_loc_t, u);
SAME_FIELD(unw_dyn_info_t, start_ip);
SAME_FIELD(unw_dyn_info_t, end_ip);
SAME_FIELD(unw_dyn_info_t, format);
SAME_FIELD(unw_dyn_info_t, load_offset);
SAME_PLACE(unw_dyn_info_t, segbase, u.rti.segbase);
SAME_PLACE(unw_dyn_info_t, table_len, u.rti.table_len);
SAME_PLACE(unw_dyn_info_t, table_data, u.rti.table_data);

SAME_ACCESSOR(find_proc_info);
SAME_ACCESSOR(put_unwind_info);
SAME_ACCESSOR(get_dyn_info_list_addr);
SAME_ACCESSOR(access_mem);
SAME_ACCESSOR(access_reg);
SAME_ACCESSOR(access_fpreg);
SAME_ACCESSOR(get_proc_name);

SAME_FUNCTION(unw_create_addr_space);
SAME_FUNCTION(unw_destroy_addr_space);
SAME_FUNCTION(unw_init_remote);
SAME_FUNCTION(unw_step);
SAME_FUNCTION(unw_get_reg);
SAME_FUNCTION(unw_get_save_loc);

static_assert(segvcatch::arch::kSp == UNW_REG_SP);
static_assert(segvcatch::arch::kReturnAddress == UNW_REG_IP);
