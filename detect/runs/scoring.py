"""Training and evaluation runs. Every rank runs the stages, and the first writes the results."""

import json
from dataclasses import replace
from itertools import compress
from pathlib import Path
from statistics import fmean
from typing import Any

import rich
import torch
from rich.table import Table
from rich.text import Text

from detect.data.module import DetectionData
from detect.data.summary import data_warnings
from detect.errors import InputError
from detect.evaluation import (
    evaluate,
    matching_recall,
    read_detections,
    write_detections,
    write_voc_results,
)
from detect.evaluation.mistakes import COLUMNS, Mistakes
from detect.files import write_text
from detect.model.checkpoint import save_model
from detect.model.detector import Detector
from detect.model.head import Head
from detect.model.tiled import UNKNOWN_SCALE, shrinks_blindly
from detect.model.tiling import Scale
from detect.report import write_report
from detect.report.galleries import explain_examples
from detect.report.recipe import Recipe
from detect.runs.folder import RunFolder
from detect.runs.reviewing import cuts_table, write_review
from detect.spreadsheets import write_csv
from detect.structures import Dataset, Detections
from detect.training.examples import trainable
from detect.training.keys import stage_key
from detect.training.method import Method
from detect.training.passes import Findings, find_all, photo
from detect.training.stages import Runner


def _warn(message: str) -> None:
    rich.print(Text(f"Warning: {message}", "yellow"))


def train(run: Runner, method: Method, data: DetectionData, folder: RunFolder) -> None:
    leads = run.trainer.is_global_zero
    with run.timed("reading"):
        dataset, warnings = trainable(data.train_set)
        test = data.test_set if data.has_test else replace(dataset, samples=[])
        method.proposals.open(None).check(list(map(photo, [*dataset, *test])))
        inputs = data.train_set, test, stage_key(train, method)
    if leads:
        rich.print(data.summary())
        for warning in warnings:
            _warn(warning)
        folder.claim(inputs)
    model, validation = method.fit_and_validate(run, dataset, data.folds(method.has_quick_folds))
    if leads:
        folder.claim(inputs)  # Another run may have finished here meanwhile.
        save_model(model, folder.path / "model.ckpt")
        rich.print(cuts_table(model.calibration, validation))
        write_review(folder.path / "review.csv", validation)
        for warning in (doubts := validation.warnings()):
            _warn(warning)
        warnings += doubts
    if data.has_test:
        findings, how = find_all(run, "test", model, test.samples), ""
    else:
        test, how = validation.dataset, validation.title
        findings = Findings(validation.detections, validation.candidates, None)
    if leads and (data.has_test or validation.curves()):
        splits = {"train": data.train_set} | ({"test": test} if data.has_test else {})
        test = replace(test, warnings=(*warnings, *data_warnings(splits)))
        _finish(run, data, test, folder, findings, model, data.train_set.skipped, how)
    elif leads:
        print(f"The model is in {folder.path}, but there are too few images to score it")


def _unseen(model: Detector, data: DetectionData) -> tuple[Dataset, list[str]]:
    """The images to score, and any warning. A random holdout loses those that were trained on."""
    dataset = data.test_set
    if data.test_is_drawn and not len(model.training_images):
        return dataset, ["a model of format 1 may have been trained on these held-out images"]
    if not (seen := model.has_seen(dataset.samples)).any():
        return dataset, []
    fact = f"the model was trained on {int(seen.sum())} of the {len(dataset)} test images"
    if not data.test_is_drawn:
        return dataset, [f"{fact}, so the scores are too high"]
    if seen.all():
        raise InputError(f"{fact}; use the seed and data.holdout of its training, or other data")
    return replace(dataset, samples=list(compress(dataset, ~seen))), [f"{fact}, which are left out"]


def evaluate_model(
    run: Runner, model: Detector, data: DetectionData, folder: RunFolder, scale: Scale = "auto"
) -> None:
    with run.timed("reading"):
        dataset, warnings = _unseen(model, data)
        model.frontend.proposer.check(list(map(photo, dataset)))
    known = {name.casefold() for name in model.category_ids}
    missing = [name for name in dataset.classes if name.casefold() not in known]
    if len(missing) == len(dataset.classes):
        raise InputError(
            f"the model finds {', '.join(model.category_ids)}, "
            f"but the data has only {', '.join(missing)}"
        )
    if missing:
        warnings.append(f"the model lacks {', '.join(missing)}, which score 0; see data.classes")
    if any(shrinks_blindly(model, image.size, scale) for image in dataset):
        warnings.append(UNKNOWN_SCALE)
    if run.trainer.is_global_zero:
        rich.print(data.summary("test"))
        for warning in warnings:
            _warn(warning)
        folder.claim(dataset, model)
    findings = find_all(run, "test", model, dataset.samples, scale)
    if run.trainer.is_global_zero:
        folder.claim(dataset, model)
        dataset = replace(dataset, warnings=(*dataset.warnings, *warnings))
        _finish(run, data, dataset, folder, findings, model, {})


def evaluate_file(run: Runner, path: Path, data: DetectionData, folder: RunFolder) -> None:
    if run.trainer.is_global_zero:
        with run.timed("reading"):
            detections = read_detections(path, data.test_set)
        rich.print(data.summary("test"))
        folder.claim(data.test_set, path)
        _finish(run, data, data.test_set, folder, Findings(detections, [], None), None, {})


def _finish(
    run: Runner,
    data: DetectionData,
    dataset: Dataset,
    folder: RunFolder,
    findings: Findings,
    model: Detector | None,
    skipped: dict[str, str],
    validated: str = "",
) -> None:
    """`validated` says how the detections were made, if they are in training images."""
    found = findings.detections
    ids, sizes = [image.id for image in dataset], [image.size for image in dataset]
    category_ids = dict(zip(dataset.classes, dataset.category_ids))
    path, names = folder.path / "detections.json", [image.name for image in dataset]
    write_detections(path, ids, sizes, found, category_ids, file_names=names)
    if data.format == "voc2010" and model is not None:
        pretrained = any(extractor.pretrained for extractor in model.frontend.extractors)
        split = "val" if data.scorable else "test"
        write_voc_results(
            folder.path, dataset, found, "comp4" if pretrained else "comp3", 2010, split
        )
    if data.scorable:
        with run.timed("evaluation"):
            poses = {k: torch.tensor(v) for k, v in model.mean_keypoints.items()} if model else None
            evaluation = evaluate(dataset, found, poses)
        metrics = evaluation.metrics | {
            "seconds": dict(run.seconds),
            "skipped": skipped | dataset.skipped,
        }
        if validated:
            metrics["validation"] = validated
        if model and model.head.matches:
            _add_matching(metrics, model.head, dataset, findings.candidates)
        mistakes = Mistakes.of(dataset, evaluation, model.selector() if model else None)
        write_csv(folder.path / "mistakes.csv", COLUMNS, mistakes.rows())
        explanations = []
        if findings.explain:
            explanations = list(explain_examples(mistakes, findings.explain))
        write_report(
            folder.path / "report.html",
            dataset,
            evaluation,
            metrics,
            ", ".join(filter(None, [_title(model, data), validated])),
            model.head.galleries() if model else [],
            model=model,
            explanations=explanations,
            recipe=Recipe(folder.config),
        )
        write_text(
            folder.path / "metrics.json", json.dumps(metrics, indent=2, ensure_ascii=False) + "\n"
        )
        _log(run, metrics)
        rich.print(_table(metrics))
        for warning in evaluation.warnings:
            _warn(warning)
    print(f"Results are in {folder.path}")


def _title(model: Detector | None, data: DetectionData) -> str:
    dataset = ", ".join(Path(root).absolute().name for root in data.roots) or data.format
    if model is None:
        return f"Detections on {dataset}"
    return f"{model.head.title} with {model.frontend.extractors[0].title}, on {dataset}"


def _add_matching(
    metrics: dict[str, Any], head: Head, dataset: Dataset, candidates: list[Detections]
) -> None:
    recalls = matching_recall(dataset, candidates)
    exemplars = {name.casefold(): n for name, n in zip(head.classes, head.exemplar_counts())}
    metrics["matching_recall"] = fmean(recalls.values())
    for name, row in metrics["per_class"].items():
        row.update(matching_recall=recalls[name], exemplars=exemplars.get(name.casefold(), 0))


def _log(run: Runner, metrics: dict[str, Any]) -> None:
    scalars = {key: value for key, value in metrics.items() if isinstance(value, float)}
    scalars |= {f"voc07_ap/{name}": row["voc07_ap"] for name, row in metrics["per_class"].items()}
    scalars |= {f"seconds/{stage}": seconds for stage, seconds in metrics["seconds"].items()}
    for logger in run.trainer.loggers:
        logger.log_metrics(scalars, 0)
        logger.finalize("success")


def _table(metrics: dict[str, Any]) -> Table:
    columns = [
        ("Objects", "objects", None),
        ("AP, 11-point", "voc07_ap", "voc07_map"),
        ("All-point", "voc_ap", "voc_map"),
        ("COCO AP", "coco_ap", "coco_ap"),
    ]
    if "matching_recall" in metrics:
        columns += [
            ("Exemplars", "exemplars", None),
            ("Recall", "matching_recall", "matching_recall"),
        ]
    table = Table(
        title=metrics.get("validation", "").capitalize(), show_footer=True, box=rich.box.SIMPLE
    )
    table.add_column("Class", "Mean")
    for title, _, mean in columns:
        table.add_column(title, f"{metrics[mean]:.1f}" if mean else "", justify="right")
    for name, row in metrics["per_class"].items():
        table.add_row(
            Text(name), *(f"{row[key]:.1f}" if mean else str(row[key]) for _, key, mean in columns)
        )
    return table
