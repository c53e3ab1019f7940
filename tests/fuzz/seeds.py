"""Writes valid inputs for each fuzzer to start from: seeds.py FOLDER. The fuzzers describe their layouts."""

import struct
import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from pathlib import Path

CUT = b"<cut>"
IDS = [5, 2, 7, 0, 9, 0, 3, 4, 0]
LENGTHS = [4, 0, 2, 3]
OFFSETS = [0, *accumulate(LENGTHS)]
POWER = 226  # As a number, two to the power of the next byte.
INTEGERS = {"u1": "B", "i1": "b", "u2": "H", "i2": "h", "u4": "I", "i4": "i", "u8": "Q", "i8": "q"}
CODES = {**INTEGERS, "b1": "?", "f2": "e", "f4": "f", "f8": "d"}


def pack(descr: str, values: Sequence[int]) -> bytes:
    return struct.pack(f"{descr[0]}{len(values)}{CODES[descr[1:]]}", *values)


def npy(descr: str, values: Sequence[int], shape: tuple[int, ...] = (), version: int = 1) -> bytes:
    fields = {"descr": descr, "fortran_order": version == 2, "shape": shape or (len(values),)}
    length = struct.Struct("<H" if version == 1 else "<I")
    text = repr(fields).encode()
    text += b" " * (-(8 + length.size + len(text)) % 8)
    return b"\x93NUMPY" + bytes([version, 0]) + length.pack(len(text)) + text + pack(descr, values)


def npy_seeds() -> Iterator[bytes]:
    for choice, (order, code) in enumerate(product("<>", CODES)):
        descr = order + code
        integer = descr if code in INTEGERS else "<i8"
        ids, offsets = npy(integer, IDS), npy(integer, OFFSETS)
        yield bytes([0, choice]) + CUT.join([ids, offsets])
        for version, shape, count in [(1, (4,), 4), (2, (4, 2, 3), 24), (3, (4, 0, 2**40), 0)]:
            yield bytes([0, choice]) + CUT.join([ids, offsets, npy(descr, range(count), shape, version)])
        for kind in (1, 2):
            yield bytes([kind, choice]) + CUT.join([ids, offsets, npy(descr, IDS), offsets])
        yield bytes([3, 8 + choice % 8]) + ids
    for number, code in enumerate(INTEGERS, start=1):
        yield bytes([4 + 5 * number, 8 + number % 8]) + pack("<" + code, IDS)
    for magic, version, code in [(20240520, 1, "u2"), (20240801, 7, "u4")]:
        kind = 4 + 5 * (1 + list(INTEGERS).index(code))
        header = pack("<i4", [magic, version, len(IDS)] + [0] * 253)
        yield bytes([kind, 8]) + header + pack("<" + code, IDS)
    yield bytes([0, 0]) + CUT.join([npy("<i4", []), npy("<i8", [0]), npy("<f4", [], (0, 2**40))])
    yield bytes([0, 0]) + npy("<i4", IDS, (2**40,))


def idx_seeds() -> Iterator[bytes]:
    types = {1: "u1", 2: "i1", 3: "i2", 4: "i4", 5: "i8", 8: "u2", 9: "u4", 10: "u8"}
    for choice, ((number, code), count) in enumerate(product(types.items(), (0, 1, len(LENGTHS)))):
        header = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, number, count)
        lists = pack("<i4", LENGTHS[:count]) + pack("<i8", [at * int(code[1]) for at in OFFSETS[:count]])
        fairseq = header + lists
        megatron = header + pack("<u8", [2]) + lists + pack("<i8", [0, count])
        for index in (fairseq, megatron, megatron + bytes(count)):
            yield bytes([choice]) + index + CUT + pack("<" + code, IDS[: OFFSETS[count]])


def state_seeds() -> Iterator[bytes]:
    histories = [[], [1, 1, 3], [2, 2, 2, 3, 1, 1], [1, 1, 1, 1, 2, 1] * 20, [POWER, 20, 1, 1]]
    for number, (recipe, history) in enumerate(product([*range(16), *range(48, 56)], histories)):
        yield bytes([recipe, number // 3, number, 0, number % 7, *history])


def resize_seeds() -> Iterator[bytes]:
    # Every layout and cut, unmixed and mixed, after two resizes. The damage is none, or a large number.
    runs = [(0, 24), (1, 31), (235, 27)]
    large = [POWER, 30]
    damages = [[], [2, 0, 0, *large], [4, 0, 3, 0, *large], [5, 0, 0, 0, *large], [11, POWER, 44, 6]]
    for shape, (use, run), damage in product(range(32), runs, damages):
        yield bytes([shape, use, 0, 0, run, 1, 129, 1, *damage])


def roles_seeds() -> Iterator[bytes]:
    ids = [0, 0, 6, 64, 5, 2, 7]
    mask = [1, 0, 1, 160, 0, 1, 1, 1, 1, 0]
    frames = [3, 0, 11, 60, 1, 2]
    targets = [2, 0, 8, 1, 3, 1, 0, 5, 4]
    answers = [6, 0, 8, 34, 1, 5, 7, 0, 8, 34, 2, 6]
    question, word_starts, loss_mask = [5, 0, 8, 2, 1], [4, 0, 0, 32, 1, 0], [12, 11, 0, 32, 0, 1]
    corpora = [
        (0, ids + answers + question),
        (0, ids + mask + answers),
        (1, ids + mask + loss_mask),
        (3, ids + word_starts),
        (0, frames),
        (4, frames + targets),
        (5, ids),
        (5, [*ids, 14, 0, 6, 0, 1]),  # With a decoder's mask.
        (229, ids),
    ]
    for shape, (use, columns) in product([*range(32), *range(208, 212)], corpora):
        yield bytes([shape, use, 0, 5, 6, 6, 0, 12, *columns])


def cache_seeds() -> Iterator[bytes]:
    return (bytes([file, 20, 1, 0]) for file in range(4))


def main() -> None:
    for make in (npy_seeds, idx_seeds, roles_seeds, cache_seeds, state_seeds, resize_seeds):
        folder = Path(sys.argv[1]) / make.__name__.removesuffix("_seeds")
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()
