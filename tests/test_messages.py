"""What the command line says to a mistake, and to `--help`."""

import re
import subprocess
import sys

import pytest
from commands import ROOT, run
from hydra.core.override_parser.overrides_parser import OverridesParser

from detect.cli.settings import quote_paths


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict conf=0.3", r"conf is not a setting; did you mean (threshold|confidence)\?"),
        ("predict +conf=0.3", r"conf is not a setting; did you mean (threshold|confidence)\?"),
        ("predict treshold=0.3", r"did you mean threshold\?"),
        ("predict method=arpool", "method is not a setting"),
        ("train method.n=3", r"did you mean method.N\?"),
        ("train -m method.n=3,4", r"did you mean method.N\?"),
        ("train metod.L=3", r"did you mean method.L\?"),
        ("train classes=[cat]", r"did you mean data.classes\?"),
        ("train device=cpu", r"did you mean trainer.devices\?"),
        ("train feature=hog", r"did you mean features\?"),
        ("train epochs=3", "epochs is not a setting; --help lists them"),
        ("train data.root=here", "it needs data=coco.csv"),
        ("train method.elements=3", "it needs method=midlevel"),
        ("train method=midlevl", r"did you mean method=midlevel\?"),
        ("train method=yolo", "choose from arpool, midlevel"),
        ("train photos/", "write key=value"),
        ("train cache_gb=lots", "cache_gb must be a number"),
    ],
)
def test_a_wrong_setting_gets_the_nearest_right_one(arguments, message, tmp_path):
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        run(*arguments.split(), f"run_dir={tmp_path}")


@pytest.mark.parametrize("path", ["fotos (é)", "a,b=[1]", "2024_01", "1.10", "it's", "true"])
def test_a_path_is_taken_as_typed(path):
    quoted = quote_paths([f"source={path}", f"data.root={path}"])
    assert [item.value() for item in OverridesParser.create().parse_overrides(quoted)] == [path] * 2


def test_hydras_own_spellings_are_kept():
    arguments = ["-m", "model=a,b", "source='é'", "weights=null", "run_dir=${seed}", "seed=1"]
    assert quote_paths(arguments) == arguments


def shown(capsys, *arguments):
    with pytest.raises(SystemExit):
        run(*arguments, "--help")
    return capsys.readouterr().out


def test_help_has_comments_and_only_its_own_choices(capsys):
    training = shown(capsys, "train", "method=midlevel", "data=coco")
    assert re.search(r"method=midlevel +# arpool, midlevel", training)
    assert re.search(r"method.regions=7 +# pooling regions", training)
    assert re.search(r"data.holdout=0.2 +# \w", training)
    assert not re.search("_target_|base,|paper:", training)
    evaluation, prediction = shown(capsys, "evaluate"), shown(capsys, "predict")
    assert "data=demo" in evaluation
    assert "method=" not in evaluation
    assert "Choices" not in prediction
    assert all(" # " in line for line in prediction.split("key=value:\n")[1].strip().splitlines())


@pytest.mark.parametrize("arguments", ["train.py --help", "predict.py conf=0.3"])
def test_an_answer_does_not_wait_for_torch(arguments):
    line = [sys.executable, "-X", "importtime", *arguments.split()]
    imports = subprocess.run(line, cwd=ROOT, capture_output=True, text=True).stderr
    assert re.search(r"\| +hydra\n", imports)
    assert not re.search(r"\| +(torch|numpy)\n|Traceback", imports)
