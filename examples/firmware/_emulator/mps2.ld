/* The emulated board has megabytes, but the program gets only flash_limit and ram_limit,
   which scripts/firmware defines. Code or data beyond them fails to link. The heap ends
   where RAM does, and the stack lies at its bottom, above memory that faults. */
MEMORY
{
    FLASH_TEXT (rw) : ORIGIN = 0x00000000, LENGTH = flash_limit - 4K
    RAM (xrw)       : ORIGIN = 0x20000000, LENGTH = ram_limit
}

/* The last page of flash holds what "tarn export" wrote. */
_provision = flash_limit - 4K;
_stack_size = stack_limit;

/* Go's table for P-256 is a variable of bytes, which it only reads, and reads as words. Left
   among the others it would take 86 KB of RAM, and fault whenever it fell on an odd address. */
SECTIONS
{
    .p256 : ALIGN(8) { *(.data.*p256PrecomputedEmbed) } >FLASH_TEXT
} INSERT AFTER .text;

INCLUDE "targets/arm.ld"

/* libgcc refers to its unwinder, which nothing calls. */
__aeabi_unwind_cpp_pr0 = 0;
__aeabi_unwind_cpp_pr1 = 0;
__exidx_start = 0;
__exidx_end = 0;
