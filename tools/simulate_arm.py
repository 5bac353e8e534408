"""Puts the inner loops of the NEON kernels through llvm-mca, and prints their shares of the peak.

A peak is the rate of independent copies of the loop's own multiply-add, in the same simulator.
Every load is taken to hit the first cache.
"""

import argparse
import heapq
import re
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

# LLVM simulates `cortex-a76` with the pipes of a Cortex-A57. The N1 has the A76's own.
CORES = {
    "cortex-a55": "Cortex-A55",
    "cortex-a76": "Cortex-A76",
    "neoverse-n1": "Neoverse N1",
    "neoverse-v1": "Neoverse V1",
}
ONLY_ON_V1 = ("smmla", "bfmmla")
ITERATIONS = 100
INDEPENDENT_SUMS = 24
JUMP = re.compile(r"(b|b\.\w+|[ct]bn?z) (?:.*, )?([0-9a-f]+)")
ENUM_CAST = re.compile(r"\(rabbet::(\w+::|\(anonymous namespace\)::)*\w+\)(?=\d)")
SPILL = re.compile(r"(ld|st)\w+ .*\[(sp|x29)\b")


class Kernel(NamedTuple):
    name: str
    function: str  # A part of its demangled name, with enumerators as bare numbers.
    multiply: str  # How the mnemonics that count begin.


KERNELS = [
    Kernel("float32 product or convolution", "::tile<6, 4, false>", "fmla"),
    Kernel("bfloat16", "::square_tile<6>", "bfmmla"),
    Kernel("bytes with i8mm", "::multiply_tiles<13u, 2, 6, 2>", "smmla"),
    Kernel("bytes with dot products", "::multiply_tiles<5u, 2, 6, 2>", "sdot"),
    Kernel("bytes widened to 16 bits", "::multiply_tiles<2u, 1, 6, 2>", "smlal"),
    Kernel("float32 depthwise 3x3", "::neighbours<0, 3, 1, 8, false>", "fmla"),
    Kernel("bytes, depthwise", "::depthwise_bytes<", "smlal"),
    Kernel("Winograd on a small map", "::multiply_part<false,", "fmla"),
    Kernel("blocks, a prompt with i8mm", "::tile_piece<6, 32>", "smmla"),
    Kernel("blocks, a prompt with dot products", "::tile_piece<1, 32>", "sdot"),
    Kernel("blocks, a prompt with neither", "::tile_piece<5, 32>", "smull"),
    Kernel("blocks, a prompt in float32", "::tile_piece<0, 32>", "fmla"),
    Kernel("blocks, one token of Q4_0", "::stream_rows<1, 7, 4, false, 32, 1>", "sdot"),
]


class Instruction(NamedTuple):
    address: int
    text: str

    def target(self) -> int | None:
        jump = JUMP.fullmatch(self.text)
        return int(jump[2], 16) if jump else None

    def falls_through(self) -> bool:
        return self.text.split()[0] not in ("b", "br", "ret")


def output_of(*command: str, given: str = "") -> str:
    return subprocess.run(
        command, input=given, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def functions_of(objects: list[str]) -> dict[str, list[Instruction]]:
    listing = output_of("aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", *objects)
    functions: dict[str, list[Instruction]] = {}
    for line in listing.splitlines():
        if start := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            code = functions[ENUM_CAST.sub("", start[1])] = []
        elif found := re.match(r" *([0-9a-f]+):\t([^</]*)", line):
            code.append(Instruction(int(found[1], 16), " ".join(found[2].split())))
    return functions


def blocks_of(code: list[Instruction]) -> dict[int, list[Instruction]]:
    """The stretches that are entered only at their start and left only at their end."""
    starts = {code[0].address}
    for instruction in code:
        if (target := instruction.target()) is not None or not instruction.falls_through():
            starts |= {instruction.address + 4, target or code[0].address}
    blocks: dict[int, list[Instruction]] = {}
    for instruction in code:
        if instruction.address in starts:
            block = blocks[instruction.address] = []
        block.append(instruction)
    return blocks


def count(code: Iterable[Instruction], multiply: str) -> int:
    return sum(instruction.text.startswith(multiply) for instruction in code)


def loop_through(
    first: list[Instruction], blocks: dict[int, list[Instruction]]
) -> list[Instruction]:
    """The shortest way round, or nothing."""
    paths, seen = [(len(first), first)], set()
    while paths:
        _, path = heapq.heappop(paths)
        last = path[-1]
        for start in (last.target(), last.address + 4 if last.falls_through() else None):
            if start == first[0].address:
                return path
            if start in blocks and start not in seen:
                seen.add(start)
                heapq.heappush(paths, (len(path) + len(blocks[start]), path + blocks[start]))
    return []


def inner_loop(code: list[Instruction], multiply: str) -> list[Instruction]:
    """The loop in which multiply-adds lie thickest."""
    blocks = blocks_of(code)
    loops = [loop_through(block, blocks) for block in blocks.values() if count(block, multiply)]
    return max(filter(None, loops), key=lambda loop: count(loop, multiply) / len(loop), default=[])


def cycles(mca: str, core: str, lines: list[str]) -> float:
    """Of one turn, once the pipeline is full."""

    def total(iterations: int) -> int:
        report = output_of(
            *(mca, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={iterations}"),
            *("-all-views=false", "-summary-view"),
            given="\n".join(lines),
        )
        return int(report.partition("Total Cycles:")[2].split()[0])

    return (total(2 * ITERATIONS) - total(ITERATIONS)) / ITERATIONS


def share_of_peak(mca: str, core: str, loop: list[Instruction], multiply: str) -> float:
    lines = [re.sub(r"\w+$", ".", i.text) if i.target() is not None else i.text for i in loop]
    sample = next(line for line in lines if line.startswith(multiply))
    factors = re.sub(r"\bv\d+", "v0", sample)
    independent = [factors.replace("v0", f"v{i + 1}", 1) for i in range(INDEPENDENT_SUMS)]
    least = count(loop, multiply) * cycles(mca, core, independent) / INDEPENDENT_SUMS
    return least / cycles(mca, core, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects", nargs="+", help="the compiled files of src/backend/cpu/simd")
    parser.add_argument("--mca", default="llvm-mca-22")
    parser.add_argument("--only", default="", help="the kernels whose names hold this")
    parser.add_argument("--show", action="store_true", help="print the loops too")
    options = parser.parse_args()

    functions = functions_of(options.objects)
    print("| inner loop | multiply-adds | instructions | spills |", " | ".join(CORES.values()), "|")
    print("|---|" + "---:|" * (3 + len(CORES)))
    for name, function, multiply in KERNELS:
        if options.only not in name:
            continue
        code = next((code for title, code in functions.items() if function in title), None)
        loop = inner_loop(code, multiply) if code else []
        if count(loop, multiply) == 0:
            raise SystemExit(f"{name}: found no loop of {multiply} in a function {function}")
        shares = [
            f"{share_of_peak(options.mca, core, loop, multiply):.0%}"
            if core == "neoverse-v1" or multiply not in ONLY_ON_V1
            else ""
            for core in CORES
        ]
        spills = sum(SPILL.match(instruction.text) is not None for instruction in loop)
        cells = [name, f"{count(loop, multiply)} `{multiply}`", len(loop), spills, *shares]
        print("|", " | ".join(map(str, cells)), "|")
        if options.show:
            print(*(f"    {instruction.text}" for instruction in loop), sep="\n")


if __name__ == "__main__":
    main()
