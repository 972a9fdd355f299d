"""Small runs on real photos, which fail if AP drops by a few points."""

import pytest
from commands import run, scores

LOWEST = {  # All-point mAP, about five points under what each scores. Seeds move it by two.
    "papers": {"method=arpool": 57, "method=midlevel": 66.5},
    "dinov2": {"method=arpool features=dinov2": 78, "method=midlevel features=dinov2": 77.5},
}


@pytest.mark.parametrize("features", LOWEST)
def test_blood_cells_from_a_few_photos(features, real_data, tmp_path):
    root, found = real_data / "bccd", {}
    names = (root / "ImageSets/Main/trainval.txt").read_text().split()
    (tmp_path / "train.txt").write_text("\n".join(names[:10]))
    (tmp_path / "test.txt").write_text("\n".join(names[10:22]))
    splits = (f"data.{split}={tmp_path / split}.txt" for split in ("train", "test"))
    quick = "data.folds=1", f"cache_dir={tmp_path}/cache"
    data = "data=voc", f"data.root={root}", *splits, *quick
    for number, settings in enumerate(LOWEST[features]):
        run("train", *settings.split(), *data, f"run_dir={tmp_path / str(number)}")
        found[settings] = scores(tmp_path / str(number))["voc_map"]
    assert all(found[settings] > lowest for settings, lowest in LOWEST[features].items()), found
