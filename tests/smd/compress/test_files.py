"""Saved files are lossless and small, and a bad one changes nothing."""

import io
import json
import os
import zlib
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import smd.theory
from smd import compress
from tests.smd.compress.networks import GPT, ResNet, tokens

pytestmark = pytest.mark.usefixtures("one_thread")

RELEASED = Path(__file__).with_name("model_v1.safetensors")
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
GRIDS = {  # the bits that a code needs, and the codes
    "1": (1, [-1, 1]),
    "ternary": (2, [-1, -0.0, 0, 1]),
    "2": (2, [-3, -1, 1, 3]),
    "3": (3, range(-4, 4)),
    "4": (4, range(-8, 8)),
    "8": (8, range(-128, 128)),
}


def holding(**tensors):
    model = nn.Module()
    for name, tensor in tensors.items():
        model.register_buffer(name, tensor)
    return model


def bits(model):
    return {
        name: x.flatten().contiguous().view(torch.uint8).numpy().tobytes()
        for name, x in model.state_dict().items()
    }


def split(path):
    """Return a safetensors file's header, and the bytes that follow it."""
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def stored_size(path):
    """Check that a tensor comes back bit for bit, and return its bytes in the file."""

    def stored_size(tensor):
        model, blank = holding(weight=tensor), holding(weight=torch.ones_like(tensor))
        compress.save(model, path)
        compress.load(blank, path)
        assert bits(blank) == bits(model)
        return len(split(path)[1])

    return stored_size


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("grid", GRIDS)
def test_a_grid_takes_its_codes_and_scales(stored_size, grid, dtype):
    width, codes = GRIDS[grid]
    for shape in [(48, 200), (100, 3, 3, 3)]:  # the short rows lack most of the levels
        for scales in (torch.rand(1), torch.rand(shape[0])):
            drawn = torch.tensor(list(codes))[torch.randint(len(codes), shape)]
            weight = ((scales + 0.1).view(-1, *[1] * (len(shape) - 1)) / 300 * drawn).to(dtype)
            assert stored_size(weight) <= 1.15 * (weight.numel() * width / 8 + scales.nbytes)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("by", ["channel", "tensor"])
def test_the_grids_of_quantize_are_found(stored_size, by, dtype):
    for width in (1, "ternary", 2, 5, 8):
        for layer in (nn.Linear(150, 40, dtype=dtype), nn.ConvTranspose1d(50, 40, 3, dtype=dtype)):
            compress.quantize(layer, width, by=by)
            needed = 6000 * (2 if width == "ternary" else width) / 8 + 4 * (40 if by == "channel" else 1)
            assert stored_size(layer.weight.detach()) <= 1.15 * needed
    assert stored_size(smd.theory.quantize(torch.randn(2000, dtype=dtype), 8)) <= 1.15 * 2004


@pytest.mark.parametrize("share", [0.3, 0.5, 0.9, 0.98])
def test_a_sparse_tensor_takes_a_bitmap_and_its_non_zeros(stored_size, share):
    signed = torch.randn(100, 30, 2, 2) * (torch.rand(100, 30, 2, 2) > share)  # half of its zeros are −0
    plain = (signed + 0).contiguous(memory_format=torch.channels_last)
    for weight in (signed, plain, plain.bfloat16(), plain.double()):
        assert stored_size(weight) <= 1.15 * (weight.numel() / 8 + weight.count_nonzero() * weight.itemsize)


def test_a_tensor_that_is_sparse_and_on_a_grid_gains_from_both(stored_size):
    layer = nn.Linear(400, 50)
    compress.prune(layer, 0.9)
    compress.quantize(layer, 4)
    layer.weight.data[7] = 0
    assert stored_size(layer.weight.detach()) <= 1.15 * (20_000 / 8 + 2000 / 2 + 4 * 50)


def test_uneven_levels_take_their_codes(stored_size):
    assert stored_size(torch.randn(4)[torch.randint(4, (4000,))]) <= 1.15 * (1000 + 16)


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64], ids=str)
def test_special_values_keep_their_bits_in_every_encoding(stored_size, dtype):
    info = torch.finfo(dtype)
    specials = torch.tensor([-0.0, torch.inf, -torch.inf, info.tiny * info.eps, info.max], dtype=dtype)
    nans = torch.full((2, dtype.itemsize), 255, dtype=torch.uint8)
    nans[1, 0] = 254  # another payload
    specials = torch.cat([specials, nans.view(dtype).flatten()])
    shape = (40, 100)
    signs, dense = torch.randn(shape).sign(), torch.randn(shape)
    for weight in (signs, signs * torch.rand(40, 1), dense * (torch.rand(shape) > 0.9), 0 * dense):
        weight = weight.to(dtype)
        weight[0, :7] = specials
        assert stored_size(weight) < weight.nbytes / 3
    stored_size(specials.repeat(100))


def test_tensors_of_every_kind_come_back(path):
    shared = torch.randn(6, 40)
    model = holding(
        count=torch.tensor(3),
        flags=torch.rand(99) > 0.5,
        empty=torch.zeros(0, 4),
        also_empty=torch.zeros(0, 4),
        whole=shared,
        rows=shared[1:3],
        columns=shared.T,
        column=torch.zeros(200, 1),
        complex=torch.randn(30, dtype=torch.complex64),
    )
    blank = holding(**{name: torch.ones_like(x) for name, x in model.state_dict().items()})
    compress.save(model.state_dict(), path)
    compress.load(blank, path)
    assert bits(blank) == bits(model)
    assert safetensors.torch.load_file(path)["whole"].equal(shared)


def test_tied_weights_are_stored_once_and_stay_tied(path):
    model, other, inputs = GPT(), GPT(), tokens()
    compress.save(model, path)
    assert len(split(path)[1]) <= sum(param.nbytes for param in model.parameters())
    compress.load(other, path)
    assert other.head.weight is other.embedding.weight
    assert other(inputs).equal(model(inputs))

    model.head.weight = nn.Parameter(torch.randn(20, 16))
    compress.save(model, path)
    with pytest.raises(ValueError, match=r"ties head\.weight to embedding\.weight"):
        compress.load(other, path)


def test_a_wrapper_and_an_open_file_give_the_same_bytes(path):
    model, file = ResNet(), io.BytesIO()
    compress.save(nn.DataParallel(model), path)
    compress.save(model, file)
    assert file.getvalue() == path.read_bytes()


@pytest.mark.slow
def test_a_compiled_model_has_the_plain_ones_names(path):
    model, other = nn.Linear(3, 2), nn.Linear(3, 2)
    compress.save(torch.compile(model), path)
    compress.load(other, path)
    assert bits(other) == bits(model)


def released_model():
    """Its numbers follow from no random generator, and it needs every encoding and part."""
    places = torch.arange(960.0).view(8, 120)
    rows = (places * 7 % 16 - 8) * torch.arange(3.0, 11)[:, None].reciprocal()
    rows[0, 0], rows[0, 8] = torch.inf, -0.0
    model = holding(
        dense=places[0, :5] / 3,
        sparse=(places - 480) / 7 * (places % 3 == 0),
        rows=rows,
        columns=((places % 3 - 1) * torch.arange(3.0, 11)[:, None].reciprocal()).T.contiguous().half(),
        odd=((places % 4 * 2 - 3) / 5).bfloat16(),
        palette=torch.tensor([0.1234567, 2.7182818, -31.415926])[places.long() % 3],
    )
    model.register_buffer("tied", model.rows)
    return model


def test_version_1_still_loads():
    model = released_model()
    for tensor in model.buffers():
        tensor.fill_(1)
    compress.load(model, RELEASED)
    assert bits(model) == bits(released_model())


def test_a_reader_written_from_the_manual_agrees(path):
    compress.save(released_model(), path)
    parts, expected = safetensors.torch.load_file(path), released_model().state_dict()
    entries = json.loads(split(path)[0]["__metadata__"]["smd.compress"])["tensors"]
    assert [own["encoding"] for own in entries] == ["dense", "sparse", "grid", "grid", "grid", "palette"]

    def numbers(key, width, count):
        stream = parts[key].numpy().tobytes()
        stream = zlib.decompress(stream, -15) if 8 * len(stream) < width * count else stream
        digits = np.unpackbits(np.frombuffer(stream, np.uint8), bitorder="little")[: width * count]
        return torch.from_numpy(digits.reshape(count, width) @ 2 ** np.arange(width))

    for entry in entries[1:]:
        name, dtype = entry["names"][0], getattr(torch, entry["dtype"])
        if entry["encoding"] == "sparse":
            flat = torch.zeros(960).masked_scatter(
                numbers(f"{name}::mask", 1, 960) == 1, parts[f"{name}::values"]
            )
        elif entry["encoding"] == "palette":
            flat = parts[f"{name}::palette"][numbers(f"{name}::codes", entry["bits"], 960)]
        else:
            codes = entry["lowest"] + entry["stride"] * numbers(f"{name}::codes", entry["bits"], 960)
            scales = parts[f"{name}::scales"][:, None] if entry["dim"] == 0 else parts[f"{name}::scales"]
            flat = (codes.view(entry["shape"]) * scales).to(dtype).flatten()
            if f"{name}::places" in parts:
                flat[parts[f"{name}::places"]] = parts[f"{name}::values"]
        assert flat.equal(expected[name].flatten())
        assert entry["crc32"] == zlib.crc32(bits(released_model())[name])


def test_damage_anywhere_is_refused_or_harmless(path):
    content, model = RELEASED.read_bytes(), released_model()
    for tensor in model.buffers():
        tensor.fill_(1)
    blank, expected = bits(model), bits(released_model())
    flipped = (
        content[:at] + bytes([content[at] ^ 2]) + content[at + 1 :] for at in range(0, len(content), 17)
    )
    refused = 0
    for damaged in [b"", content[:100], content[:-1], content + b"\0", *flipped]:
        path.write_bytes(damaged)
        try:
            compress.load(copy := deepcopy(model), path)
        except ValueError as error:
            refused += str(path) in str(error)
            assert bits(copy) == blank
        else:
            assert bits(copy) == expected
    assert refused > 0.9 * len(content) / 17


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: nn.Linear(4, 3, bias=False), "The model lacks bias"),
        (lambda: nn.Sequential(nn.Linear(4, 3)), r"It lacks 0\.weight, 0\.bias"),
        (lambda: nn.Linear(2, 3), r"weight as \(3, 4\) for \(3, 2\)\.$"),
        (lambda: nn.Linear(5, 3), "pass shrunk=True"),
    ],
)
def test_the_wrong_model_is_refused_unchanged(path, other, message):
    compress.save(nn.Linear(4, 3), path)
    before = bits(model := other())
    with pytest.raises(ValueError, match=message):
        compress.load(model, path)
    assert bits(model) == before


def test_other_files_are_named(path):
    model = nn.Linear(2, 2)
    with pytest.raises(FileNotFoundError):
        compress.load(model, path)
    torch.save(model.state_dict(), path)
    with pytest.raises(ValueError, match="no safetensors file"):
        compress.load(model, path)
    safetensors.torch.save_model(model, path)
    with pytest.raises(ValueError, match=r"not from smd\.compress\.save"):
        compress.load(model, path)
    safetensors.torch.save_file({}, path, {"smd.compress": '{"version": 2}'})
    with pytest.raises(ValueError, match=r"version 2 .* Upgrade"):
        compress.load(model, path)


def test_what_cannot_be_saved_is_named(path):
    with pytest.raises(ValueError, match="weight has no values"):
        compress.save(nn.Linear(2, 2, device="meta"), path)
    with pytest.raises(TypeError, match="extra must be a plain, dense tensor, got dict"):
        compress.save({"extra": {}}, path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        compress.save(nn.Linear(2, 2), path / "inner")


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    compress.save(nn.Linear(2, 2), path)
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    before = path.read_bytes()

    def fail(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        compress.save(nn.Linear(3, 3), path)
    assert path.read_bytes() == before
    assert set(path.parent.iterdir()) == {path, plain}


def test_the_summary_has_the_files_bytes(path):
    model = ResNet()
    compress.prune(model.inner, 0.75)
    compress.quantize(model.outer, "ternary")
    compress.save(model, path)
    found = compress.summary(model)
    inner, outer = found.tensors["inner.0.weight"], found.tensors["outer.0.weight"]
    assert found.bytes == len(split(path)[1])
    assert found.dense_bytes == sum(x.nbytes for x in model.state_dict().values())
    assert (inner.zeros, inner.count, inner.levels, outer.levels) == (324, 432, None, 3)
    assert "75.0%" in str(found)
