"""Small runs on real photos, which fail if AP drops by a few points."""

import pytest
from commands import run, scores

LOWEST = {  # All-point mAP, four points under what each scores.
    "papers": {"method=arpool": 58, "method=midlevel": 69.5},
    "dinov2": {"method=arpool features=dinov2": 78, "method=midlevel features=dinov2": 79},
}


@pytest.mark.parametrize("features", LOWEST)
def test_blood_cells_from_a_few_photos(features, real_data, tmp_path):
    root, found = real_data / "bccd", {}
    names = (root / "ImageSets/Main/trainval.txt").read_text().split()
    (tmp_path / "train.txt").write_text("\n".join(names[:10]))
    (tmp_path / "test.txt").write_text("\n".join(names[10:22]))
    splits = (f"data.{split}={tmp_path / split}.txt" for split in ("train", "test"))
    data = "data=voc", f"data.root={root}", "data.folds=1", *splits, f"cache_dir={tmp_path}/cache"
    for number, settings in enumerate(LOWEST[features]):
        run("train", *settings.split(), *data, f"run_dir={tmp_path / str(number)}")
        found[settings] = scores(tmp_path / str(number))["voc_map"]
    assert all(found[settings] > lowest for settings, lowest in LOWEST[features].items()), found
