"""Folders of images, as people lay them out."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxmargin import InputError
from jaxmargin.io import load_data
from jaxmargin.io.readers.pictures import read_pictures

PIXELS = np.arange(200, dtype=np.uint8).reshape(10, 20)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fill(*folders):
    """An image in each, whose pixels all hold the folder's place in the list."""
    for i, folder in enumerate(folders):
        Path("set", folder).mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), i).save(f"set/{folder}/{i}.png")


def pets(*parts):
    return [f"{part}/{pet}" for part in parts for pet in ("cat", "dog")]


@pytest.mark.parametrize(
    "names",
    [
        "train val",
        "Training Validation",
        "TRAIN valid",
        "train dev",
        "training testing",
        "seg_train/seg_train seg_test/seg_test",
        "train_set test_set",
        "trainset testset",
        "TrainImages TestImages",
        "petsTrain petsVal",
        "train2017 val2017",
        "pets-train holdout",
    ],
)
@pytest.mark.parametrize("beside", [[], ["samples"]])
def test_the_second_folder_of_a_split_is_held_out(names, beside):
    fill(*pets(*names.split()), *beside)
    dataset = load_data("set")
    assert dataset.train.y.tolist() == dataset.test.y.tolist() == ["cat", "dog"]
    assert dataset.train.x[:, 0].tolist() == [0, 1]
    assert dataset.test.x[:, 0].tolist() == [2, 3]
    assert any("samples" in note for note in dataset.notes) == bool(beside)


def test_of_three_parts_the_test_folder_is_held_out():
    fill(*pets("train", "val", "test"))
    dataset = load_data("set")
    assert (len(dataset.train.x), dataset.test.x[:, 0].tolist()) == (2, [4, 5])
    assert "passed over the folder(s) val" in dataset.notes


@pytest.mark.parametrize("name", ["train", "Training_set", "test"])
def test_a_lone_part_holds_the_classes(name):
    fill(*pets(name))
    dataset = load_data("set")
    assert dataset.train.y.tolist() == ["cat", "dog"] and dataset.test is None


@pytest.mark.parametrize("test", ["test", "test1", "test/unknown", "test/test"])
def test_a_test_folder_without_classes_is_only_for_predicting(test):
    fill(*pets("train"), test)
    dataset = load_data("set")
    assert dataset.train.y.tolist() == ["cat", "dog"] and dataset.test is None
    assert "not in class folders" in dataset.notes[-1]
    fill(*pets("train"), test, *pets("val"))
    assert load_data("set").test.x[:, 0].tolist() == [3, 4]
    kept = read_pictures(Path("set"), None, keep_unlabelled=True)
    assert kept.test.x[:, 0].tolist() == [2]


@pytest.mark.parametrize(
    "folders",
    [
        "bus train",
        "control test",
        "car test train",
        "test_tube toy_train",
        "bus/red train/electric train/steam",
        "bullet_train/images cat/images test_tube/images",
        "contest/a restraint/a",
    ],
)
def test_a_class_may_have_the_name_of_a_part(folders):
    fill(*folders.split())
    dataset = load_data("set")
    assert dataset.train.y.tolist() == [f.split("/")[0] for f in folders.split()]
    assert dataset.test is None


def test_a_split_without_any_classes_has_no_labels():
    fill("train", "val")
    dataset = load_data("set")
    assert dataset.train.y is None and dataset.test.x[:, 0].tolist() == [1]


def test_two_training_folders_are_a_question():
    fill(*pets("a_train", "b_train", "test"))
    with pytest.raises(InputError, match="both a_train and b_train"):
        load_data("set")


@pytest.mark.parametrize("name", ["class_to_idx.json", "idx_to_label", "train.idx"])
def test_a_file_with_idx_in_its_name_is_passed_over(name):
    fill("cat", "dog")
    Path("set", name).write_text('{"cat": 0}')
    dataset = load_data("set")
    assert dataset.train.y.tolist() == ["cat", "dog"] and name in dataset.notes[0]


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("mode", ["L", "RGB", "I;16", "F"])
def test_a_tiff_is_turned_upright_and_read_from_0_to_255(mode, compression):
    x = PIXELS
    stored = [x, x[:, ::-1], x[::-1, ::-1], x[::-1], x.T]
    stored += [np.rot90(x), x[::-1, ::-1].T, np.rot90(x, -1)]
    for tag, pixels in enumerate(stored, 1):
        forms = {
            "L": pixels,
            "RGB": np.dstack([pixels] * 3),
            "I;16": pixels.astype(np.uint16) * 257,
            "F": pixels.astype(np.float32) / 255,
        }
        image = Image.fromarray(np.ascontiguousarray(forms[mode]))
        image.save("a.tif", tiffinfo={0x0112: tag}, compression=compression)
        dataset = load_data("a.tif")
        assert dataset.schema.image_shape == (10, 20), tag
        np.testing.assert_allclose(dataset.train.x[0], x.ravel(), atol=1e-4)


def test_floats_that_already_reach_255_are_kept_even_in_a_dark_image():
    Path("set").mkdir()
    for name, value in (("bright", 200), ("dark", 0.5)):
        Image.new("F", (2, 2), value).save(f"set/{name}.tif")
    assert load_data("set").train.x[:, 0].tolist() == [200, 0.5]


def test_further_pages_and_empty_classes_get_a_note():
    fill(*pets("train", "test"))
    Path("set/train/bird").mkdir()
    first, second = (Image.new("L", (2, 2), value) for value in (7, 9))
    first.save("set/test/dog/z.tif", save_all=True, append_images=[second])
    dataset = load_data("set")
    assert dataset.test.x[:, 0].tolist() == [2, 3, 7]
    assert dataset.notes[0].endswith("with no images: train/bird")
    assert "first page of 1 image(s)" in dataset.notes[1]
