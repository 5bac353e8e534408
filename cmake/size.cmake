# The options that keep a release small, outside the vector routines. The compact ones are for all
# sources, and the small ones for `rabbet_small_sources` too.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-Oz RABBET_HAS_OZ)
# A frame pointer saves more in the unwind tables than it takes in code.
set(rabbet_small_options $<IF:$<BOOL:${RABBET_HAS_OZ}>,-Oz,-Os> -fno-omit-frame-pointer)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # These keep the addresses of locals for later, and so mostly spill and reload them.
  list(APPEND rabbet_small_options -fno-gcse -fno-move-loop-invariants)
  set(rabbet_compact_options
    # Or the containers' copying and freeing would be inlined everywhere, and into themselves.
    --param=max-inline-insns-single=15 --param=max-inline-recursive-depth-auto=0
    # The allocator makes no use of the size.
    -fno-sized-deallocation
    # Only loops are aligned.
    -falign-functions=1 -falign-jumps=1
    # The cold half of a function would have an unwind table of its own.
    -fno-reorder-blocks-and-partition
    # A function that no exception can pass needs no table. GCC leaves those out only if it writes the
    # tables itself, and the assembler then shortens their offsets only if they are of DWARF 2.
    -fno-asynchronous-unwind-tables -fno-dwarf2-cfi-asm -gdwarf-2 -g0)
endif()
