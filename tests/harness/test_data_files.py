"""Files as people save them, and as they break."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import lowp_kernels as lk
from lowp_kernels.cases.selection import Choice, select_cases
from tests.oracle import array, assert_same

VALUES = np.float32([[1, 2, 3], [-4, 0.5, 6]])
TENSOR = torch.from_numpy(VALUES)
PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 3, 4) * 10


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, *dtypes, **choice):
    case = select_cases(Choice(["cast"], dtypes, inputs=[text], **choice))[0]
    return lk.case_input(case.id)


def npy(x):
    np.save(file := io.BytesIO(), x)
    return file.getvalue()


@pytest.mark.parametrize(
    "saved",
    [
        VALUES,
        np.asfortranarray(VALUES),
        VALUES.astype(">f4"),
        VALUES.astype("bfloat16"),
        VALUES.astype("float8_e5m2"),
    ],
    ids=lambda x: f"{x.dtype}, {x.strides}",
)
def test_npy_and_npz(saved):
    Path("sub dir").mkdir()
    Path("sub dir/a=b.NPY").write_bytes(npy(saved))
    np.savez_compressed("one.npz", only=saved)
    for text in ("sub dir/a=b.NPY", "./one.npz", "one.npz:only"):
        assert_same(read(text), VALUES.astype(saved.dtype.name))


def test_raw_single_bytes_need_their_format():
    np.save("x.npy", VALUES.astype("float8_e4m3fn"))
    with pytest.raises(ValueError, match="--dtype e4m3"):
        read("x.npy")
    assert_same(read("x.npy", "e4m3"), VALUES.astype("float8_e4m3fn"))


def test_integers_that_may_be_bits_are_not_guessed_at():
    np.save("x.npy", VALUES.astype("bfloat16").view("u2"))
    with pytest.raises(ValueError, match="numbers or the bits of bfloat16"):
        read("x.npy", "bf16")


def test_a_format_converts_in_one_rounding_and_a_shape_regroups():
    np.save("x.npy", np.full((2, 3), 2 + 2**-7 + 2**-35))
    assert_same(read("x.npy", "bf16", shapes=["6"]), array([2.015625] * 6, "bfloat16"))
    with pytest.raises(ValueError, match=r"\(2, 3\), which does not fill \(7,\)"):
        read("x.npy", shapes=["7"])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_tensors(dtype):
    tensor = TENSOR.to(getattr(torch, dtype))
    safetensors.torch.save_file(
        {"other": torch.ones(3), "a.w": tensor}, "m.safetensors", {"k": "v"}
    )
    torch.save({"epoch": 3, "model": {"a.w": torch.nn.Parameter(tensor), "b": TENSOR}}, "m.pt")
    torch.save(tensor.T.contiguous().T, "one.PT")
    for text in ("m.safetensors:a.w", "m.pt:model.a.w", "one.PT"):
        assert_same(read(text), VALUES.astype(dtype))


@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("LA", 2), ("RGB", 3), ("RGBA", 4)])
def test_png(mode, channels):
    Image.fromarray(PIXELS[..., :channels].squeeze()).save("x.PNG")
    assert Image.open("x.PNG").mode == mode
    assert_same(read("x.PNG"), PIXELS[..., :channels].transpose(2, 0, 1)[None])


def test_a_palette_16_bits_and_a_turned_jpeg():
    image = Image.fromarray(np.uint8([[0, 1]])).convert("P")
    image.putpalette([1, 2, 3, 4, 5, 6])
    image.save("palette.png")
    assert read("palette.png").tolist() == [[[[1, 4]], [[2, 5]], [[3, 6]]]]
    image.save("clear.png", transparency=0)
    assert read("clear.png")[0, 3].tolist() == [[0, 255]]
    Image.fromarray(np.uint16([[7, 60000]])).save("deep.png")
    assert read("deep.png").tolist() == [[[[7, 60000]]]]
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("CMYK", (16, 8)).save("photo.JPG", exif=exif)
    assert read("photo.JPG").shape == (1, 3, 16, 8)


class Code:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", data)
    return file.getvalue()


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


HUGE = npy(VALUES).replace(b"(2, 3), }" + b" " * 12, b"(2, 3000000000000), }")
CLAIM = json.dumps(
    {"w": {"dtype": "F32", "shape": [10**13], "data_offsets": [0, 4 * 10**13]}}
).encode()
BROKEN = {
    "cut.npy": (npy(VALUES)[:-1], "cut short"),
    "head.npy": (npy(VALUES)[:30], "cut short"),
    "huge.npy": (HUGE, "claims 24,000,000,000,000 bytes"),
    "huge.npz": (zipped(HUGE), "claims"),
    "cut.npz": (zipped(npy(VALUES))[:-30], "cut short or damaged"),
    "empty.npy": (b"", "empty"),
    "text.npy": (b"1,2,3\n4,5,6\n", "not a .npy"),
    "objects.npy": (npy(np.array([Code()])), "pickled"),
    "complex.npy": (npy(np.ones(2, complex)), "complex128"),
    "two.npz": (saved(lambda f: np.savez(f, a=VALUES, b=VALUES)), r"\(a, b\).*--input two.npz:a"),
    "huge.safetensors": (len(CLAIM).to_bytes(8, "little") + CLAIM, "claims 40,000,000,000,000"),
    "lfs.safetensors": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "text.safetensors": (b"<html>Not found</html>", "not of the kind"),
    "code.pt": (saved(lambda f: torch.save(Code(), f)), "no code is ever unpickled"),
    "plain.pt": (pickle.dumps(Code(), 2), "no code is ever unpickled"),
    "code.bin": (saved(lambda f: torch.save(Code(), f)), "no code is ever unpickled"),
    "plain.bin": (pickle.dumps(Code(), 2), "not a .npy, .npz, safetensors, torch"),
    "cut.pt": (saved(lambda f: torch.save(TENSOR, f))[:-99], "cut short or damaged"),
    "huge.pt": (saved(lambda f: torch.save(torch.ones(1).expand(10**13), f)), "GiB of memory"),
    "cut.png": (saved(lambda f: Image.effect_noise((99, 99), 9).save(f, "png"))[:999], "cut short"),
    "text.jpg": (b"<html>", "not a PNG or JPEG"),
    "table.csv": (b"1,2", "not a .npy, .npz, safetensors, torch, PNG or JPEG"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_with_its_cause(name):
    Path(name).write_bytes(BROKEN[name][0])
    with pytest.raises(ValueError, match=f"cannot read {name}: .*{BROKEN[name][1]}"):
        read(name)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["pytorch_model.bin", "last.ckpt", "weights", "wrong.npz"])
@pytest.mark.parametrize(
    "content",
    [
        npy(VALUES),
        saved(lambda f: np.savez(f, w=VALUES)),
        safetensors.torch.save({"w": TENSOR}),
        saved(lambda f: torch.save({"w": TENSOR}, f)),
        saved(lambda f: torch.save({"w": TENSOR}, f, _use_new_zipfile_serialization=False)),
    ],
    ids=["npy", "npz", "safetensors", "torch", "torch before zip"],
)
def test_a_file_is_known_by_its_content(name, content):
    Path(name).write_bytes(content)
    assert_same(read(name), VALUES)


def test_an_image_by_any_name_holds_numbers_and_never_bits():
    Image.fromarray(np.uint8([[1, 16]])).save("frame", "png")
    np.save("bits.npy", np.uint8([1, 16]))
    assert read("frame", "e4m3").tolist() == [[[[1, 16]]]]
    with pytest.raises(ValueError, match="numbers or the bits"):
        read(str(Path("bits.npy").rename("bits.png")), "e4m3")


@pytest.mark.parametrize("file", ["m.npz", "12:30.npz", "lr=3:a.npz", "model"])
@pytest.mark.parametrize("name", ["dense/kernel:0", "a::b:", "a=b,c d", "W[1]%2F", "n" * 300, ""])
def test_any_array_of_any_file_can_be_named(file, name):
    Path(file).write_bytes(saved(lambda f: np.savez(f, other=-VALUES, **{name: VALUES})))
    for text in (
        f"{file}:{name}",
        f"x={file}:{name}",
        f"{file}:{name[:-1]}?" if name else file + ":",
    ):
        assert_same(read(text), VALUES)


@pytest.mark.parametrize("file", ["absent.npz", "12:30.npz", "absent.bin", "~no-such-user/m.npz"])
def test_a_missing_file_is_named_without_its_array(file):
    with pytest.raises(ValueError, match=f"cannot read {file}: No such file"):
        read(f"{file}:kernel:0")


def test_results_are_not_written_over_a_data_file(cli):
    torch.save(TENSOR, "model.bin")
    result = cli("compare", "--op", "absent", "--json", "model.bin")
    assert (result.returncode, "model.bin looks like one of yours" in result.stderr) == (2, True)


def test_compare_runs_on_the_file(compare, cli):
    np.save("ones.npy", np.ones((1000, 1), "bfloat16"))
    result = compare(
        "--op",
        "sum",
        "--input",
        "ones.npy",
        "--set",
        "axis=none",
        "--threads",
        1,
        "--backend",
        "numpy-native",
    )
    (record,) = result.records
    assert (record["input"], record["shape"], record["max_ulp"]) == (
        "file:ones.npy",
        [1000, 1],
        186,
    )
    assert "got      256.0" in cli("explain", record["case"], "--backend", "numpy-native").stdout
    missing = cli("compare", "--input", "ones.npz")
    assert (missing.returncode, "ones.npz: No such file" in missing.stderr) == (2, True)
