"""Damaged case ids and array headers: those that fuzzing found, and a seeded sample of others."""

import io
import json
import random
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy

from lowp_kernels.cases.array_headers import Safetensors, read_npy
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.data_files import file_input, read_data
from lowp_kernels.cases.selection import Choice, select_cases

ID = "sum/float32/8x9/axis=0/normal/contiguous/threads=1"
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)
ROUNDS = 1500


def npy(text=None, **changes):
    fields = {"descr": "<f4", "fortran_order": False, "shape": (2, 3)} | changes
    header = (text or repr(fields)).encode()
    return b"\x93NUMPY\x02\x00" + len(header).to_bytes(4, "little") + header + VALUES.tobytes()


def tensors(text=None, **changes):
    entry = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]} | changes
    header = (text or json.dumps({"w": entry})).encode()
    return len(header).to_bytes(8, "little") + header + VALUES.tobytes()


def read(folder, content):
    (folder / "data").write_bytes(content)
    return read_data(file_input(str(folder / "data")), None)


DAMAGED = [
    (npy(fortran_order="False"), "fortran_order 'False'"),
    (npy(shape=6), "shape 6"),
    (npy(shape={2: 0, 3: 0}), "shape {2"),
    (npy(shape=(0, 2**62, 2**62)), r"shape \(0, "),
    (npy(shape=(1,) * 99), r"shape \(1, "),
    (npy(descr=None), "format None"),
    (npy(descr="<f3"), "format '<f3'"),
    (npy(descr="V0"), "format 'V0'"),
    (npy(descr="2f2"), "format '2f2'"),
    (npy(descr=[("a", "<f4")]), "named fields"),
    (npy("{'shape': (2, 3)}"), "gives no descr"),
    (npy("{'shape': (2, 3"), "damaged: it has the text"),
    (npy("{'shape': size}"), "damaged: it has the text"),
    (npy("-" * 20_000 + "1"), "damaged: it has the text"),
    (npy("[" + "0," * 10**6 + "]"), "header has 2,000,002 bytes"),
    (npy().replace(b"\x02", b"\x09", 1), "version 9"),
    (tensors(data_offsets=[-24, 0]), r"data_offsets \[-24, 0\]"),
    (tensors(data_offsets=[0]), r"data_offsets \[0\]"),
    (tensors(dtype="F16"), r"F16 of shape \[2, 3\] does not fill the data_offsets \[0, 24\]"),
    (tensors(dtype="F4", shape=[3], data_offsets=[0, 1]), "does not fill"),
    (tensors(data_offsets=[2**63 - 25, 2**63 - 1]), "claims 24 bytes, and 0 follow"),
    (tensors(dtype=["F32"]), r"holds \['F32'\]"),
    (tensors('{"w": 1}'), "gives no shape"),
    (tensors('{"w": {}, "w": {}}'), "'w' twice"),
    (tensors('{"w": '), "header is damaged: Expecting value"),
    (tensors('{"w": ' + "[" * 10**5), "header is damaged"),
]


@pytest.mark.parametrize(("content", "cause"), DAMAGED, ids=range(len(DAMAGED)))
def test_a_damaged_header_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(ValueError, match=f"cannot read .*data: .*{cause}"):
        read(tmp_path, content)


def test_an_archive_that_overstates_a_member_is_cut_short(tmp_path):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("w.npy", npy()[:-4])
        archive.getinfo("w.npy").file_size += 4
    with pytest.raises(ValueError, match="claims 24 bytes, and 20 follow"):
        read(tmp_path, file.getvalue())


def test_float4_is_packed_across_rows_of_odd_length(tmp_path):
    content = tensors(dtype="F4", data_offsets=[0, 3])[:-24] + bytes([0x21, 0x43, 0x65])
    assert read(tmp_path, content).tolist() == [[0.5, 1, 1.5], [2, 3, 4]]


def damage_header(content, length_start, header_start, rng):
    """Put a token in place of a few bytes of the header, and keep the header's length right."""
    tokens = [*"0123-.,:()[]{}'\" \\\0é", "", "9" * 20, "True", "null", "f2", "16", ">", "O", "[]"]
    header = content[header_start : -VALUES.nbytes]
    for _ in range(rng.randint(1, 2)):
        place = rng.randrange(len(header))
        header = header[:place] + rng.choice(tokens).encode() + header[place + rng.randrange(3) :]
    length = len(header).to_bytes(header_start - length_start, "little")
    return content[:length_start] + length + header + VALUES.tobytes()


def read_each_tensor(file, size):
    opened = Safetensors(file, size)
    return [opened.read(name) for name in opened.names]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("layout", "ours", "theirs"),
    [
        ((npy(), 8, 12), lambda *x: [read_npy(*x)], lambda data: [np.load(io.BytesIO(data))]),
        ((tensors(), 0, 8), read_each_tensor, lambda data: safetensors.numpy.load(data).values()),
    ],
    ids=["npy", "safetensors"],
)
def test_a_header_is_refused_in_our_words_or_read_as_its_own_library_does(layout, ours, theirs):
    def described(arrays):
        return [(x.dtype, x.shape, x.tobytes()) for x in arrays]

    rng, agreed = random.Random(0), 0
    for content in (damage_header(*layout, rng) for _ in range(ROUNDS)):
        try:
            outcome = described(ours(io.BytesIO(content), len(content)))
        except ValueError as error:
            outcome = str(error)
        if isinstance(outcome, str):
            assert outcome.startswith(("it ", "its ")), content
        else:
            assert outcome == described(theirs(content)), content
            agreed += 1
    assert agreed > 20


@pytest.mark.parametrize(
    ("part", "damaged", "cause"),
    [
        ("axis=0", "axis=0/axis=1", "it gives axis twice"),
        ("axis=0", "axis", "an option is NAME=VALUE, not 'axis'"),
        ("8x9", "8x", "shape must be whole numbers"),
        ("/normal/contiguous", "", "it needs an op, a format, a shape, an input"),
        ("axis=0", "x.shape=" + "9" * 400, "shape must be whole numbers"),
        ("axis=0", "axis=" + "(\xa0" * 2000 + "1" + "\xa0)" * 2000, "printable text"),
        ("normal", "\ud800.npy", "printable text"),
    ],
    ids=range(7),
)
def test_a_damaged_id_is_refused_with_its_cause(part, damaged, cause):
    with pytest.raises(ValueError, match=cause):
        Case.from_id(ID.replace(part, damaged))


def test_brackets_nested_too_deeply_are_a_bad_value():
    with pytest.raises((TypeError, ValueError), match="axis must be"):
        select_cases(Choice(["sum"], settings=["axis=" + "(\t" * 2000 + "1" + "\t)" * 2000]))


def test_a_file_spelled_as_in_an_id_may_have_a_folder():
    case = Case.create("exp", "float32", (2,), {}, "file:runs/lr=3.npy")
    assert case.id == "exp/float32/2/file:runs%2Flr%3D3.npy/contiguous/threads=1"


def test_a_damaged_id_is_refused_or_gives_an_id_that_reads_back():
    values = ["", "0", "-1", "1,", "0,0", "nan", "1e400", "none", "[]", "9" * 31, "bf16", "a.b"]
    starts = ["", "axis=", "keepdims=", "dtype=", "x.shape=", "x.dtype=", "x.input=", "x.range="]
    rng, ids = random.Random(0), set()
    for _ in range(ROUNDS):
        parts, place = ID.split("/"), rng.randrange(7)
        parts[place : place + rng.randrange(2)] = [rng.choice(starts) + rng.choice(values)]
        with suppress(TypeError, ValueError):
            ids.add(Case.from_id("/".join(parts)).id)
    assert len(ids) > 5
    assert {Case.from_id(text).id for text in ids} == ids
