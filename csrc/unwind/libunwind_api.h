#pragma once

/* The part of libunwind's remote API that segvcatch uses, for libunwind 1.2 and later on x86_64 and aarch64.
   Both the C++ compiler and cffi read this file, so it has no other preprocessor line, and whoever includes it
   provides <stddef.h> and <stdint.h>. A test compares it with libunwind's own headers.

   Where a structure differs between versions or architectures, it differs at its end, and `spare` covers that. */

typedef uint64_t unw_word_t;
typedef struct unw_addr_space* unw_addr_space_t;

enum { UNW_EBADREG = 3, UNW_EINVAL = 8, UNW_ENOINFO = 10, UNW_INFO_FORMAT_REMOTE_TABLE = 2 };
enum { UNW_SLT_MEMORY = 1, UNW_SLT_REG = 2 };

typedef struct {
  unw_word_t opaque[4096];
} unw_cursor_t;

/* The start of what libunwind has parsed of a function's entry. Its public headers do not declare this, so the tests
   of opcodes in tests/native/test_unwind_tables.py are what checks it. */
typedef struct {
  unw_word_t cie_instr_start;
  unw_word_t cie_instr_end;
  unw_word_t fde_instr_start;
  unw_word_t fde_instr_end;
  unw_word_t unused[4];
  uint16_t abi;
  uint16_t tag;
  uint8_t fde_encoding;
} dwarf_cie_info_t;

typedef struct {
  unw_word_t start_ip;
  unw_word_t end_ip;
  unw_word_t lsda;
  unw_word_t handler;
  unw_word_t gp;
  unw_word_t flags;
  int format;
  int unwind_info_size;
  dwarf_cie_info_t* unwind_info;
  unw_word_t spare[8];
} unw_proc_info_t;

typedef struct {
  int type;
  union {
    unw_word_t addr;
    int regnum;
  } u;
  unw_word_t spare[2];
} unw_save_loc_t;

typedef struct {
  void* next;
  void* prev;
  unw_word_t start_ip;
  unw_word_t end_ip;
  unw_word_t gp;
  int32_t format;
  int32_t pad;
  unw_word_t load_offset; /* the build drops this line for a libunwind that lacks the field */
  unw_word_t name_ptr;
  unw_word_t segbase;    /* the address of .eh_frame_hdr */
  unw_word_t table_len;  /* in words: one for each entry */
  unw_word_t table_data; /* the address of the first entry */
} unw_dyn_info_t;

typedef struct {
  int (*find_proc_info)(unw_addr_space_t, unw_word_t, unw_proc_info_t*, int, void*);
  void (*put_unwind_info)(unw_addr_space_t, unw_proc_info_t*, void*);
  int (*get_dyn_info_list_addr)(unw_addr_space_t, unw_word_t*, void*);
  int (*access_mem)(unw_addr_space_t, unw_word_t, unw_word_t*, int, void*);
  int (*access_reg)(unw_addr_space_t, int, unw_word_t*, int, void*);
  int (*access_fpreg)(unw_addr_space_t, int, void*, int, void*);
  void* resume;
  int (*get_proc_name)(unw_addr_space_t, unw_word_t, char*, size_t, unw_word_t*, void*);
  void* spare[6];
} unw_accessors_t;

/* Each symbol is _Ux86_64_ or _Uaarch64_, then the name between unw_ and _fn. */
typedef unw_addr_space_t (*unw_create_addr_space_fn)(unw_accessors_t*, int);
typedef void (*unw_destroy_addr_space_fn)(unw_addr_space_t);
typedef int (*unw_init_remote_fn)(unw_cursor_t*, unw_addr_space_t, void*);
typedef int (*unw_step_fn)(unw_cursor_t*);
typedef int (*unw_get_reg_fn)(unw_cursor_t*, int, unw_word_t*);
typedef int (*unw_get_save_loc_fn)(unw_cursor_t*, int, unw_save_loc_t*);
typedef int (*unw_dwarf_search_unwind_table_fn)(unw_addr_space_t, unw_word_t, unw_dyn_info_t*, unw_proc_info_t*, int,
                                                void*);
