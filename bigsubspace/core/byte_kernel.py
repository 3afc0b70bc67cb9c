"""The cross product of 8-bit rows on the processor's integer dot-product instructions.

Such an instruction multiplies `depth` neighbouring integers pair by pair and adds them into each
32-bit lane of a vector. So a block of rows is first packed into panels, one for every `lanes`
columns, in which a lane holds `depth` successive rows of one column. Two panels then give one
square tile of the product, summed in registers. No BLAS offers this, so the loops are written
here for LLVM, which compiles them in milliseconds.
"""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

# A lane gains less than 2^15 a row, so it could take 2^16 rows. Fewer suit the cache.
BLOCK_ROWS = 2048
# The panels that are swept again and again must stay in the second-level cache.
SWEEP_BYTES = 2**18

BYTE, SHORT, WORD, INDEX = (ir.IntType(bits) for bits in (8, 16, 32, 64))
DOUBLE, POINTER, VOID = ir.DoubleType(), ir.PointerType(), ir.VoidType()
ZERO, ONE = INDEX(0), INDEX(1)


class Instruction(NamedTuple):
    """A dot-product instruction: on bytes where `depth` is 4, on 16-bit integers where it is 2."""

    feature: str
    intrinsic: str
    lanes: int
    depth: int


FASTEST_FIRST = (
    Instruction("avx512vnni", "llvm.x86.avx512.vpdpbusd.512", 16, 4),
    Instruction("avxvnni", "llvm.x86.avx512.vpdpbusd.256", 8, 4),
    Instruction("avx512bw", "llvm.x86.avx512.pmaddw.d.512", 16, 2),
    Instruction("avx2", "llvm.x86.avx2.pmadd.wd", 8, 2),
)


def supported_instructions() -> list[Instruction]:
    """Those that this processor has, fastest first."""
    features = llvm.get_host_cpu_features()
    return [instruction for instruction in FASTEST_FIRST if features.get(instruction.feature)]


class ByteKernel:
    """The compiled loops for one instruction. They keep no state and run without the GIL."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction
        module = ir.Module()
        _write_pack(_Writer(module, "pack", instruction))
        _write_multiply(_Writer(module, "multiply", instruction))
        llvm.check_jit_execution()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(features=f"+{instruction.feature}", opt=1, jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 4)
        self._pack = signature(self._engine.get_function_address("pack"))
        self._multiply = signature(self._engine.get_function_address("multiply"))

    def add_cross_product(self, total: np.ndarray, rows: np.ndarray) -> None:
        """Add ``(rows - 128)' (rows - 128)`` to the lower triangle of C-ordered float64 `total`."""
        _, _, lanes, depth = self.instruction
        width = rows.shape[1]
        panels = -(-width // lanes)
        most_steps = -(-min(len(rows), BLOCK_ROWS) // depth)
        # A copy that fills whole panels and steps spares the loops all edges and odd strides.
        shape = (most_steps * depth, panels * lanes)
        by_column = abs(rows.strides[0]) < abs(rows.strides[1])
        padded = np.empty(shape, np.uint8, "F" if by_column else "C")
        storage = np.empty((panels * (most_steps + 1) + 1, 4 * lanes), np.uint8)
        packed = storage.ctypes.data + -storage.ctypes.data % (4 * lanes)
        for start in range(0, len(rows), BLOCK_ROWS):
            block = rows[start : start + BLOCK_ROWS]
            steps = -(-len(block) // depth)
            padded[: len(block), :width] = block
            padded[len(block) : steps * depth] = 128
            self._pack(packed, padded.ctypes.data, panels, steps, *padded.strides)
            sweep = SWEEP_BYTES // (4 * lanes * steps)
            self._multiply(packed, total.ctypes.data, panels, steps, width, sweep)


def _write_pack(w: "_Writer") -> None:
    """Fill each panel: `steps` vectors of centred pixels, then the start values of its sums."""
    _, source, panels, steps, row_stride, column_stride = w.args
    lanes, depth = w.lanes, w.depth

    def weave_rows(corner: ir.Value) -> ir.Value:
        run = ir.VectorType(BYTE, lanes)
        runs = [w.read(w.at(corner, BYTE, w.mul(row_stride, INDEX(i))), run) for i in range(depth)]
        while len(runs) > 2:
            runs = [*runs[2:], w.pick(runs[0], runs[1], range(2 * lanes))]
        return w.pick(runs[0], runs[1], (i * lanes + j for j in range(lanes) for i in range(depth)))

    def join_columns(corner: ir.Value) -> ir.Value:
        run = ir.IntType(8 * depth)
        runs = ir.VectorType(run, lanes)(None)
        for j in range(lanes):
            column = w.at(corner, BYTE, w.mul(column_stride, INDEX(j)))
            runs = w.insert_element(runs, w.read(column, run), WORD(j))
        return w.bitcast(runs, ir.VectorType(BYTE, lanes * depth))

    with w.loop(ZERO, panels) as panel:
        top = w.at(source, BYTE, w.mul(panel, w.mul(column_stride, INDEX(lanes))))
        with w.if_else(w.icmp_signed("==", column_stride, ONE)) as layouts:
            for layout, fetch in zip(layouts, (weave_rows, join_columns), strict=True):
                with layout, w.loop(ZERO, steps) as step:
                    pixels = fetch(w.at(top, BYTE, w.mul(step, w.mul(row_stride, INDEX(depth)))))
                    if depth == 2:
                        pixels = w.zext(pixels, ir.VectorType(SHORT, 2 * lanes))
                    centre = pixels.type([128] * lanes * depth)
                    w.store(w.sub(pixels, centre), w.packed(panel, step))
        # What `dot` adds in excess depends on its second factor alone, so zeros measure it.
        excess = [w.vector(None)]
        with w.loop(ZERO, steps, carried=excess) as step:
            excess[0] = w.dot(excess[0], w.vector(None), w.read(w.packed(panel, step), w.vector))
        w.store(w.neg(excess[0]), w.packed(panel, steps))
    w.ret_void()


def _write_multiply(w: "_Writer") -> None:
    """Add to `total` the tile of every pair of panels j <= i, taking `sweep` of the j at a time."""
    _, total, panels, steps, width, sweep = w.args
    lanes = INDEX(w.lanes)
    tile = w.alloca(w.vector, w.lanes)
    doubles = ir.VectorType(DOUBLE, w.lanes)

    def each_lane(panel: ir.Value, step: ir.Value) -> list[ir.Value]:
        words = w.packed(panel, step)
        return [w.spread(w.read(w.at(words, WORD, INDEX(n)), WORD)) for n in range(w.lanes)]

    with (
        w.loop(ZERO, panels, sweep) as first,
        w.loop(first, panels) as i,
        w.loop(first, w.least(w.add(first, sweep), w.add(i, ONE))) as j,
    ):
        sums = each_lane(i, steps)
        with w.loop(ZERO, steps, carried=sums) as step:
            columns = w.read(w.packed(j, step), w.vector)
            for n, row in enumerate(each_lane(i, step)):
                sums[n] = w.dot(sums[n], columns, row)
        for n, row in enumerate(sums):
            w.store(row, w.at(tile, w.vector, INDEX(n)))

        # The last panel may overhang `total`: its surplus rows are skipped and columns masked.
        top, left = w.mul(i, lanes), w.mul(j, lanes)
        remaining = w.spread(w.trunc(w.sub(width, left), WORD))
        mask = WORD(8), w.icmp_signed("<", w.vector(list(range(w.lanes))), remaining)
        with w.loop(ZERO, w.least(lanes, w.sub(width, top))) as n:
            target = w.at(total, DOUBLE, w.add(w.mul(w.add(top, n), width), left))
            old = w.apply(
                f"llvm.masked.load.v{w.lanes}f64.p0", doubles, target, *mask, doubles(None)
            )
            new = w.fadd(old, w.sitofp(w.read(w.at(tile, w.vector, n), w.vector), doubles))
            w.apply(f"llvm.masked.store.v{w.lanes}f64.p0", VOID, new, target, *mask)
    w.ret_void()


class _Writer(ir.IRBuilder):
    """Writes a function of (packed panels, an array, panel count, step count, two integers)."""

    def __init__(self, module: ir.Module, name: str, instruction: Instruction) -> None:
        function = ir.Function(module, ir.FunctionType(VOID, [POINTER] * 2 + [INDEX] * 4), name)
        super().__init__(function.append_basic_block())
        self.args = function.args
        _, self.intrinsic, self.lanes, self.depth = instruction
        self.vector = ir.VectorType(WORD, self.lanes)

    def dot(self, sums: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
        """Add the dot products of signed `a` and `b` to `sums`, lane by lane.

        The byte instruction wants `a` unsigned, so it gets a + 128 and adds 128 sum(b) in excess.
        """
        if self.depth == 4:
            unsigned = self.xor(a, self.vector([0x80808080] * self.lanes))
            return self.apply(self.intrinsic, self.vector, sums, unsigned, b)
        a, b = (self.bitcast(factor, ir.VectorType(SHORT, 2 * self.lanes)) for factor in (a, b))
        return self.add(sums, self.apply(self.intrinsic, self.vector, a, b))

    def packed(self, panel: ir.Value, step: ir.Value) -> ir.Value:
        """The address of one vector in a panel."""
        storage, _, _, steps, _, _ = self.args
        return self.at(storage, self.vector, self.add(self.mul(panel, self.add(steps, ONE)), step))

    @contextmanager
    def loop(
        self, start: ir.Value, stop: ir.Value, step: ir.Value = ONE, carried: list | None = None
    ) -> Iterator[ir.Value]:
        """A loop over a range that is never empty. Its body may replace items of `carried`."""
        carried = carried or []
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        initial = [start, *carried]
        variables = [self.phi(value.type) for value in initial]
        carried[:] = variables[1:]
        yield variables[0]
        following = [self.add(variables[0], step), *carried]
        for variable, first, later in zip(variables, initial, following, strict=True):
            variable.add_incoming(first, before)
            variable.add_incoming(later, self.block)
        self.cbranch(self.icmp_signed("<", following[0], stop), body, after)
        self.position_at_end(after)

    def at(self, pointer: ir.Value, element: ir.Type, index: ir.Value) -> ir.Value:
        return self.gep(pointer, [index], source_etype=element)

    def read(self, pointer: ir.Value, kind: ir.Type) -> ir.Value:
        return self.load(pointer, align=1, typ=kind)

    def apply(self, intrinsic: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(self.module.declare_intrinsic(intrinsic, fnty=signature), arguments)

    def pick(self, a: ir.Value, b: ir.Value, order: Iterable[int]) -> ir.Value:
        """Elements of the vectors `a` and `b`, numbered as if laid end to end."""
        positions = list(order)
        return self.shuffle_vector(a, b, ir.VectorType(WORD, len(positions))(positions))

    def spread(self, word: ir.Value) -> ir.Value:
        """A vector with `word` in every lane."""
        single = self.bitcast(word, ir.VectorType(WORD, 1))
        return self.shuffle_vector(single, single, self.vector(None))

    def least(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.apply("llvm.smin.i64", INDEX, a, b)
