import gzip
import json
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from shardmill.base.errors import Error
from shardmill.readers.reading import CLASSES, SHAPE, TYPE
from tests.readers import samples
from tests.readers.reading import read_all

X = np.arange(24, dtype="f4").reshape(4, 2, 3)
Y = np.array([3, 1, 2, 0])
ROWS = [{"x": x.ravel().tolist(), "y": y} for x, y in zip(X, Y, strict=True)]
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 3072), np.uint8)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def pt(value, **settings):
    import torch

    return samples.written(lambda buffer: torch.save(value, buffer, **settings))


@given(
    numpy_strategies.arrays(
        st.sampled_from(["u1", ">i2", "<u8", ">f4", "f2", "?"]),
        numpy_strategies.array_shapes(max_dims=4, max_side=4),
    ),
    st.sampled_from("CF"),
    st.integers(1, 100),
)
def test_array_is_read_back_in_any_order_and_chunks(tmp_path, array, order, chunk):
    content = gzip.compress(samples.npy(np.asarray(array, order=order)))
    result = read_all(tmp_path, {"a.npy.gz": content}, chunk=chunk)
    np.testing.assert_array_equal(np.reshape(result.column("data"), array.shape), array)


@given(
    numpy_strategies.arrays(
        st.sampled_from(["u1", "i4", "f4"]), numpy_strategies.array_shapes(max_side=4)
    ),
    st.integers(1, 100),
)
def test_idx_is_read_back_in_any_chunks(tmp_path, array, chunk):
    result = read_all(tmp_path, {"a.idx": samples.idx(array)}, chunk=chunk, column_names=["x"])
    np.testing.assert_array_equal(np.reshape(result.column("x"), array.shape), array)


def test_npz_arrays_are_columns_and_single_values_are_not(tmp_path):
    result = read_all(tmp_path, {"a.npz": samples.npz(x=X, y=Y, version=2)}, chunk=50)
    assert result.rows == ROWS
    assert json.loads(result.field("x").metadata[SHAPE]) == [2, 3]


def test_npz_holding_two_splits_is_chosen_from(tmp_path):
    files = {"a.npz": samples.npz(x_train=X, y_train=Y, x_test=X[:1], y_test=Y[:1])}
    with pytest.raises(Error, match="x_train has 4.*x_test has 1.*options.members"):
        read_all(tmp_path, files)
    assert read_all(tmp_path, files, members=["*_train"], column_names=["x", "y"]).rows == ROWS


def test_structured_array_gives_a_column_a_field(tmp_path):
    array = np.array([("a\0b", 1.5)], [("name", "U3"), ("size", ">f8")])
    assert read_all(tmp_path, {"a.npy": samples.npy(array)}).rows == [{"name": "a\0b", "size": 1.5}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (samples.npy(X)[:-30], "ends after 2 of its 4 rows"),
        (samples.npy(X) * 2, "more follows"),
        (samples.npy(np.ones(2, complex)), "complex128"),
        (samples.npy(np.array([[1], [2, 3]], object)), "Python objects"),
    ],
    ids=["short", "appended", "complex", "objects"],
)
def test_unusable_npy_is_refused(tmp_path, content, cause):
    with pytest.raises(Error, match=f"a.npy.*{cause}"):
        read_all(tmp_path, {"a.npy": content})


def test_paired_files_stay_side_by_side(tmp_path):
    files = {"a/10.npy": X[3:], "a/9.npy": X[:3], "b/l10.npy": Y[3:], "b/l9.npy": Y[:3]}
    roles = {name: "x" if name[0] == "a" else "y" for name in files}
    files = {name: samples.npy(array) for name, array in files.items()}
    assert read_all(tmp_path, files, roles=roles, chunk=50).rows == ROWS[3:] + ROWS[:3]


def test_x_and_y_pair_by_their_names_in_a_folder_or_an_archive(tmp_path):
    files = {"X_train.npy": samples.npy(X), "y_train.npy": samples.npy(Y)}
    assert read_all(tmp_path, files).rows == ROWS
    assert read_all(tmp_path, {"a.tar": samples.tar_of(files)}).rows == ROWS


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [
        ({"x1": 4, "y1": 3}, "x1.npy has 4, y1.npy has 3"),
        ({"x1": 1, "x2": 1, "y1": 1}, "files.x matches 2 files.*files.y matches 1"),
        ({"x1": 1, "x2": 1, "y1": 1, "y3": 1}, "x2.npy has no partner"),
    ],
)
def test_pairs_that_do_not_match_are_refused(tmp_path, lengths, cause):
    files = {f"{name}.npy": samples.npy(Y[:length]) for name, length in lengths.items()}
    with pytest.raises(Error, match=cause):
        read_all(tmp_path, files, roles={name: name[0] for name in files})


def test_array_without_the_partner_that_its_fellows_have_is_refused(tmp_path):
    files = dict.fromkeys(["x_0.npy", "y_0.npy", "x_1.npy"], samples.npy(Y))
    with pytest.raises(Error, match="x_1.npy has no clear partner"):
        read_all(tmp_path, files)


@pytest.mark.parametrize("names", [("data", "labels"), ("x", "target"), ("image", "label")])
def test_samples_and_their_labels_pair_under_any_usual_names(tmp_path, names):
    files = {f"{name}.npy": samples.npy([n]) for n, name in enumerate(names)}
    assert read_all(tmp_path, files).rows == [dict(zip(names, (0, 1), strict=True))]


def test_labels_are_not_appended_to_samples_of_another_name(tmp_path):
    files = dict.fromkeys(["spectra.npy", "train_labels.npy"], samples.npy(Y))
    with pytest.raises(Error, match="train_labels.npy looks like the labels of spectra.*`files`"):
        read_all(tmp_path, files)


def test_several_arrays_can_share_their_labels(tmp_path):
    files = dict.fromkeys(["images.npy", "features.npy", "labels.npy"], samples.npy([7]))
    assert read_all(tmp_path, files).rows == [{"images": 7, "features": 7, "labels": 7}]


def test_bad_record_takes_its_partner_and_blank_lines_keep_theirs(tmp_path):
    files = {"de.txt": b"eins\nzw\xf6lf\n\nvier\n", "en.txt": "one\ntwelve\nthree\nfour\n"}
    result = read_all(tmp_path, files, roles={"de.txt": "de", "en.txt": "en"})
    assert result.column("de") == ["eins", "", "vier"]
    assert result.column("en") == ["one", "three", "four"]
    assert [bad.place for bad in result.bad] == ["de.txt, line 2"]


def test_mnist_names_pair_into_image_and_label(tmp_path):
    files = {
        "t-images-idx3-ubyte.gz": gzip.compress(samples.idx(X.astype("u1"))),
        "t-labels-idx1-ubyte": samples.idx(Y.astype("u1")),
    }
    result = read_all(tmp_path, files)
    assert result.rows == [{"image": row["x"], "label": row["y"]} for row in ROWS]
    assert result.field("label").metadata[TYPE] == b"label"


def test_pt_in_each_usual_form(tmp_path):
    import torch

    x, y = torch.from_numpy(X), torch.from_numpy(Y)
    pairs = list(zip(x, y, strict=True))
    for content in (
        pt({"x": x.bfloat16(), "y": y, "version": 2}),
        pt((x.requires_grad_(), y)),
        pt([x, y], _use_new_zipfile_serialization=False),
        pt(pairs),
        pt([{"x": a, "y": int(b)} for a, b in pairs]),
    ):
        assert read_all(tmp_path, {"a.pt": content}, chunk=50).rows == ROWS
    ragged = pt([torch.arange(2), torch.arange(3)])
    assert read_all(tmp_path, {"a.pt": ragged}).column("data") == [[0, 1], [0, 1, 2]]


def test_pt_view_that_repeats_without_end_is_refused(tmp_path):
    import torch

    with pytest.raises(Error, match="max_expansion"):
        read_all(tmp_path, {"a.pt": pt(torch.zeros(1).expand(10**12))})


@pytest.mark.parametrize(("format", "write"), [("pt", pt), ("cifar", pickle.dumps)])
def test_file_cannot_run_code(tmp_path, format, write):
    with pytest.raises(Error, match="could run code"):
        read_all(tmp_path, {"a": write({"data": MakesAFolder(tmp_path / "ran")})}, format=format)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("packed", [True, False])
def test_cifar_batches_have_their_class_names(tmp_path, protocol, packed):
    files = {
        "c/data_batch_1": samples.cifar(PIXELS, protocol, labels=[1, 0, 1]),
        "c/batches.meta": pickle.dumps({"label_names": [b"plane", b"car"]}, protocol),
        "c/readme.html": "<p>",
    }
    if packed:
        files = {"c.tar.gz": gzip.compress(samples.tar_of({**files, "c/test_batch": "unread"}))}
    result = read_all(tmp_path, files, format="cifar", members=["data_batch_*"], chunk=7000)
    assert result.column("image") == PIXELS.tolist() and result.column("label") == [1, 0, 1]
    assert json.loads(result.field("image").metadata[SHAPE]) == [3, 32, 32]
    assert json.loads(result.field("label").metadata[CLASSES]) == ["plane", "car"]


def test_cifar_as_python_2_pickled_it(tmp_path):
    content = (
        b"\x80\x02}q\x01(U\x04dataq\x02cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\n"
        b"q\x04K\x00\x85U\x01b\x87Rq\x05(K\x01K\x03M\x00\x0c\x86cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01"
        b"\x87Rq\x07(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x24\x00\x00"
        + PIXELS.tobytes()
        + b"tbU\x06labelsq\x08]q\x09(K\x06K\x09K\x09eu."
    )
    result = read_all(tmp_path, {"data_batch_1": content}, format="cifar")
    assert result.column("image") == PIXELS.tolist() and result.column("label") == [6, 9, 9]


def test_cifar_100_in_both_forms(tmp_path):
    pickled = samples.cifar(PIXELS[:1], fine_labels=[70], coarse_labels=[4])
    for files in ({"train": pickled}, {"train.bin": bytes([4, 70]) + PIXELS[0].tobytes()}):
        (row,) = read_all(tmp_path, files, format="cifar").rows
        assert row == {"image": PIXELS[0].tolist(), "label": 70, "coarse_label": 4}


def test_pt_is_refused_where_loading_it_could_run_code(tmp_path, monkeypatch):
    import torch

    files = {"a.pt": pt(torch.ones(2))}
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cpu"))
    with pytest.raises(Error, match="a.pt is not loaded: before PyTorch 2.10.*Upgrade"):
        read_all(tmp_path, files)
