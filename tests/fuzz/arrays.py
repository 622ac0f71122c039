"""IDX and CIFAR, beside readers that are written from their published layouts."""

import io
import math
import pickle
import struct

import numpy as np

from tests.fuzz.cases import EXTREMES, comparable, damage, read_file, verdict

_IDX_TYPES = {0x08: "B", 0x09: "b", 0x0B: "h", 0x0C: "i", 0x0D: "f", 0x0E: "d"}
_PIXELS = 3072
_OPCODES = [*EXTREMES, *(bytes([code]) for code in b"()]}NKJGabeuRt0.2hqr\x85\x88\x8a\x94\x95")]
_LABELS = {"labels": "label", "fine_labels": "label", "coarse_labels": "coarse_label"}


def idx(rng, folder):
    code, shape = rng.choice(list(_IDX_TYPES)), rng.choices([1, 2, 3, 5], k=rng.randint(1, 4))
    head = struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)
    body = rng.randbytes(math.prod(shape) * struct.calcsize(_IDX_TYPES[code]))
    content = rng.choice([head + body, damage(head, rng) + body, damage(head + body, rng)])
    (path := folder / "a.idx").write_bytes(content)
    result = read_file(path, "idx", rng.choice([1, 30, 1 << 20]))
    assert result or content != head + body
    if result and content:
        zero, code, axes = struct.unpack_from(">HBB", content)
        rows, *shape = struct.unpack_from(f">{axes}I", content, 4)
        width = math.prod(shape)
        values = struct.unpack(f">{rows * width}{_IDX_TYPES[code]}", content[4 + 4 * axes :])
        expected = [list(values[n * width :][:width]) if shape else values[n] for n in range(rows)]
        assert not zero and [v for row in result.values for v in row.values()] == comparable(
            expected
        )
    return verdict(result)


def cifar(rng, folder):
    count, is_hundred = rng.randint(1, 3), rng.random() < 0.5
    keys = ["coarse_labels", "fine_labels"] if is_hundred else ["labels"]
    pixels = bytes(rng.choices(range(32, 90), k=count * _PIXELS))  # the same in every protocol
    if is_binary := rng.random() < 0.1:
        name, sound = "train.bin" if is_hundred else "a.bin", pixels + bytes(count * len(keys))
        content = rng.choice([sound, damage(sound, rng)])
    else:
        batch = {key: rng.choices(range(100), k=count) for key in keys}
        images = np.frombuffer(pixels, np.uint8).reshape(count, -1).copy()
        name, sound = (
            "data_batch_1",
            pickle.dumps(
                {key.encode(): value for key, value in {"data": images, **batch}.items()},
                rng.randint(2, 5),
            ),
        )
        before, _, after = sound.partition(pixels)
        content = rng.choice(
            [sound]
            + [damage(before, rng, _OPCODES, rng.random() < 0.5) + pixels + after] * 4
            + [before + pixels + damage(after, rng, _OPCODES, rng.random() < 0.5)] * 4
        )
    (path := folder / name).write_bytes(content)
    result = read_file(path, "cifar", rng.choice([1, 1 << 20]))
    assert result or content != sound
    if result and is_binary:
        size = _PIXELS + len(keys)
        records = [list(content[at : at + size]) for at in range(0, len(content), size)]
        columns = [_LABELS[key] for key in keys]
        assert result.values == [
            {"image": r[len(keys) :], **dict(zip(columns, r, strict=False))} for r in records
        ]
    elif result and content:
        # NumPy also refuses damage that says nothing about the pixels.
        batch = _by_numpy(content) or {**(_by_numpy(content, False) or batch), "data": images}
        labels = {column: batch[key] for key, column in _LABELS.items() if key in batch}
        assert result.values == [
            comparable({"image": image.tolist(), **{c: v[n] for c, v in labels.items()}})
            for n, image in enumerate(batch["data"])
        ]
    return verdict(result)


class _Anything:
    def __init__(self, *_):
        pass

    def __setstate__(self, _):
        pass


def _by_numpy(content, arrays=True):
    """Only for a pickle that was accepted, which names nothing but the parts of an array."""

    class Unpickler(pickle._Unpickler):
        def load_build(self):
            if isinstance(self.stack[-2], np.dtype):  # whose damaged flags can crash NumPy
                self.stack.pop()
            else:
                super().load_build()

        dispatch = pickle._Unpickler.dispatch | {
            pickle.BUILD[0]: load_build,
            pickle.FRAME[0]: lambda self: self.read(8),  # `pickle.loads` reads past a frame's end
        }

        def find_class(self, module, name):
            assert module.startswith(("numpy", "_codecs"))
            if name == "encode":
                return lambda text, _: text.encode("latin-1")
            return super().find_class(module, name) if arrays else _Anything

    try:
        batch = Unpickler(io.BytesIO(content), encoding="bytes").load()
    except Exception:
        return None
    return {k.decode("latin-1") if isinstance(k, bytes) else k: v for k, v in batch.items()}
