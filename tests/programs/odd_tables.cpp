// Functions with unusual unwind tables. Each takes a function to call, or null to crash in itself.
#if defined(__x86_64__)
#define ENTER "sub $56, %rsp; .cfi_def_cfa_offset 64; mov %rbp, 48(%rsp); .cfi_offset %rbp, -16;"
#define WORK "test %rdi, %rdi; jz 1f; call *%rdi; 1: movl $0, 0;"
#define CLEAR_FRAME_POINTER "xor %ebp, %ebp;"
#define CALL "call "
#else
#define ENTER "stp x29, x30, [sp, -64]!; .cfi_def_cfa_offset 64; .cfi_offset 29, -64; .cfi_offset 30, -56; mov x29, sp;"
// The first call leaves the link register pointing into this function.
#define WORK "bl 2f; cbz x0, 1f; blr x0; 1: mov x1, 0; str w1, [x1]; 2: ret;"
#define CLEAR_FRAME_POINTER "mov x29, 0;"
#define CALL "bl "
#endif

#define FUNCTION(name, body)                                                                     \
  asm(".text; .balign 16; .globl " name "; .protected " name "; .type " name ", %function;" name \
      ": .cfi_startproc;" ENTER body ".cfi_endproc; .size " name ", . - " name);
// The linker makes no index of tables that it cannot read, so the tests fill these 16 bytes in afterwards.
#define ROOM(mark) ".rept 8; .cfi_escape 0x2e, " mark "; .endr;"

FUNCTION("odd", ROOM("0x71") WORK "nop;" ROOM("0x72") "nop;")
FUNCTION("caller", CALL "odd; nop;")
FUNCTION("caller_without_frame_pointer", CLEAR_FRAME_POINTER CALL "odd; nop;")

extern "C" void fault() { *static_cast<volatile int*>(nullptr) = 0; }
