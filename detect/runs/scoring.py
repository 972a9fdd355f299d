"""Training and evaluation runs. Every rank runs the stages, and the first writes the results."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any

import rich
from rich.table import Table
from rich.text import Text

from detect.arpool.detector import RegionPoolingDetector
from detect.data.module import DetectionData
from detect.errors import InputError
from detect.evaluation import (
    evaluate,
    matching_recall,
    read_detections,
    write_detections,
    write_voc_results,
)
from detect.features import Backbone
from detect.files import write_text
from detect.report import write_report
from detect.report.methods import model_galleries
from detect.runs.folder import RunFolder
from detect.structures import Dataset, Detections
from detect.training.checkpoint import load_model, save_model
from detect.training.examples import trainable
from detect.training.keys import code
from detect.training.method import Method
from detect.training.passes import METHOD_CODE, Findings, Passes
from detect.training.trained import Trained


def _warn(message: str) -> None:
    rich.print(Text(f"Warning: {message}", "yellow"))


def train(method: Method, data: DetectionData, folder: RunFolder) -> None:
    leads = method.trainer.is_global_zero
    with method.timed("reading"):
        dataset, warnings = trainable(data.train_set)
        inputs = data.train_set, data.test_set, code(*METHOD_CODE)
    if leads:
        rich.print(data.summary())
        for warning in warnings:
            _warn(warning)
        folder.claim(inputs)
    model = method.fit(dataset)
    if leads:
        folder.claim(inputs)  # Another run may have finished here meanwhile.
        save_model(model, folder.path / "model.ckpt")
    findings = method.find_all("test", model, data.test_set.samples)
    if leads:
        _finish(method, data, folder, findings, model, data.train_set.skipped)


def evaluate_model(
    passes: Passes, path: Path, weights: str | None, data: DetectionData, folder: RunFolder
) -> None:
    model = load_model(path, weights)
    with passes.timed("reading"):
        dataset = data.test_set
    known = {name.casefold() for name in model.category_ids}
    missing = [name for name in dataset.classes if name.casefold() not in known]
    if len(missing) == len(dataset.classes):
        raise InputError(
            f"the model finds {', '.join(model.category_ids)}, "
            f"but the data has only {', '.join(missing)}"
        )
    if passes.trainer.is_global_zero:
        rich.print(data.summary("test"))
        if missing:
            _warn(f"the model lacks {', '.join(missing)}, which score 0; see data.classes")
        folder.claim(dataset, model)
    findings = passes.find_all("test", model, dataset.samples)
    if passes.trainer.is_global_zero:
        folder.claim(dataset, model)
        _finish(passes, data, folder, findings, model, {})


def evaluate_file(passes: Passes, path: Path, data: DetectionData, folder: RunFolder) -> None:
    if passes.trainer.is_global_zero:
        with passes.timed("reading"):
            detections = read_detections(path, data.test_set)
        rich.print(data.summary("test"))
        folder.claim(data.test_set, path)
        _finish(passes, data, folder, Findings(detections, [], None), None, {})


def _finish(
    passes: Passes,
    data: DetectionData,
    folder: RunFolder,
    findings: Findings,
    model: Trained | None,
    skipped: dict[str, str],
) -> None:
    dataset, found = data.test_set, findings.detections
    ids, sizes = [image.id for image in dataset], [image.size for image in dataset]
    category_ids = dict(zip(dataset.classes, dataset.category_ids))
    path, names = folder.path / "detections.json", [image.name for image in dataset]
    write_detections(path, ids, sizes, found, category_ids, file_names=names)
    if data.format == "voc2010" and model is not None:
        pretrained = any(isinstance(extractor, Backbone) for extractor in model.extractors)
        split = "val" if data.scorable else "test"
        write_voc_results(
            folder.path, dataset, found, "comp4" if pretrained else "comp3", 2010, split
        )
    if data.scorable:
        with passes.timed("evaluation"):
            evaluation = evaluate(dataset, found, model.mean_keypoints if model else None)
        metrics = evaluation.metrics | {
            "seconds": dict(passes.seconds),
            "skipped": skipped | dataset.skipped,
        }
        if model and isinstance(model.detector, RegionPoolingDetector):
            _add_matching(metrics, model.detector, dataset, findings.candidates)
        galleries = []
        if model and findings.scene:
            galleries = model_galleries(
                model.to(passes.root_device), dataset, found, findings.scene
            )
        write_report(
            folder.path / "report.html",
            dataset,
            evaluation,
            metrics,
            _title(model, data),
            galleries,
        )
        write_text(
            folder.path / "metrics.json", json.dumps(metrics, indent=2, ensure_ascii=False) + "\n"
        )
        _log(passes, metrics)
        rich.print(_table(metrics))
        for warning in evaluation.warnings:
            _warn(warning)
    print(f"Results are in {folder.path}")


def _title(model: Trained | None, data: DetectionData) -> str:
    dataset = Path(data.root).absolute().name if data.root else data.format
    if model is None:
        return f"Detections on {dataset}"
    features = model.extractors[0]
    name = features.name if isinstance(features, Backbone) else type(features).__name__.upper()
    return f"{model.detector.title} with {name}, on {dataset}"


def _add_matching(
    metrics: dict[str, Any],
    detector: RegionPoolingDetector,
    dataset: Dataset,
    candidates: list[Detections],
) -> None:
    recalls = matching_recall(dataset, candidates)
    counts = detector.exemplars.labels.bincount().tolist()
    exemplars = {name.casefold(): count for name, count in zip(detector.classes, counts)}
    metrics["matching_recall"] = fmean(recalls.values())
    for name, row in metrics["per_class"].items():
        row.update(matching_recall=recalls[name], exemplars=exemplars.get(name.casefold(), 0))


def _log(passes: Passes, metrics: dict[str, Any]) -> None:
    scalars = {key: value for key, value in metrics.items() if isinstance(value, float)}
    scalars |= {f"voc07_ap/{name}": row["voc07_ap"] for name, row in metrics["per_class"].items()}
    scalars |= {f"seconds/{stage}": seconds for stage, seconds in metrics["seconds"].items()}
    for logger in passes.trainer.loggers:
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
    table = Table(show_footer=True, box=rich.box.SIMPLE)
    table.add_column("Class", "Mean")
    for title, _, mean in columns:
        table.add_column(title, f"{metrics[mean]:.1f}" if mean else "", justify="right")
    for name, row in metrics["per_class"].items():
        table.add_row(
            Text(name), *(f"{row[key]:.1f}" if mean else str(row[key]) for _, key, mean in columns)
        )
    return table
