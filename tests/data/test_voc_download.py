import hashlib
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from label_files import write, write_set

from detect.data import challenge, read_dataset
from detect.data.module import DetectionData
from detect.errors import InputError

LISTS = {"trainval": {"train": "a", "val": "b", "trainval": "a\nb"}, "test": {"test": "c"}}


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`, spoiling each response by the next of `server.faults`."""

    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((self.path, start))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "absent":
            self.send_error(404)
            return
        start = 0 if fault == "no ranges" else start
        body = self.server.files[self.path.rpartition("/")[2]][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write({"cut": body[:1000], "garbled": body[::-1]}.get(fault, body))

    def log_message(self, *arguments):
        pass


def pack(folder, year, split):
    inner = folder / "VOCdevkit" / year.upper()
    write_set(inner, "voc", [f"JPEGImages/{stem}.jpg" for stem in LISTS[split][split].split()])
    for name, text in LISTS[split].items():
        write(inner / f"ImageSets/Main/{name}.txt", text)
    with tarfile.open(folder / "archive.tar", "w") as tar:
        tar.add(folder / "VOCdevkit", "VOCdevkit")
    return (folder / "archive.tar").read_bytes()


@pytest.fixture(autouse=True)
def server(tmp_path_factory, monkeypatch):
    """A loopback server in place of the official one, with tiny archives of the same names."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.faults, server.requests = {}, [], []
    server.url = f"http://127.0.0.1:{server.server_port}"
    for year, archives in challenge.YEARS.items():
        tiny = []
        for archive in archives:
            data = pack(tmp_path_factory.mktemp(year), year, archive.split)
            server.files[archive.name] = data
            tiny.append(replace(archive, md5=archive.md5 and hashlib.md5(data).hexdigest()))
        monkeypatch.setitem(challenge.YEARS, year, tuple(tiny))
    monkeypatch.setattr(challenge, "OFFICIAL_URL", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


def ids(dataset):
    return [sample.id for sample in dataset]


def test_each_archive_is_fetched_once_and_only_when_needed(server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    data = DetectionData("voc2007")
    assert ids(data.test_set) == ["c"]
    assert server.requests == [("/voc2007/VOCtest_06-Nov-2007.tar", 0)]
    assert ids(data.train_set) == ["a", "b"]
    assert data.train_set.classes == data.test_set.classes == challenge.CLASSES
    for root in ("", "VOCdevkit", "VOCdevkit/VOC2007"):
        assert len(read_dataset("voc2007", tmp_path / "detect/datasets" / root)) == 3
    assert len(server.requests) == 2


@pytest.mark.parametrize("then", [None, "no ranges"])
def test_a_broken_transfer_from_a_mirror_is_continued(server, tmp_path, then):
    server.faults = ["cut", then]
    assert ids(DetectionData("voc2007", tmp_path, mirror=f"{server.url}/m/").test_set) == ["c"]
    assert server.requests == [("/m/VOCtest_06-Nov-2007.tar", start) for start in (0, 1000)]


@pytest.mark.parametrize(
    ("faults", "cause"), [(["cut"] * 3, "broke off"), (["garbled"], "MD5"), (["absent"], "404")]
)
def test_a_failed_download_leaves_nothing(server, tmp_path, faults, cause):
    server.faults = list(faults)
    with pytest.raises(InputError, match=f"{cause}.*data.mirror"):
        read_dataset("voc2007", tmp_path)
    assert not list(tmp_path.iterdir())
    assert len(read_dataset("voc2007", tmp_path)) == 3


def test_local_archives_are_checked_and_used(server, tmp_path):
    name = "VOCtest_06-Nov-2007.tar"
    write(tmp_path / name, server.files[name][:-1])
    with pytest.raises(InputError, match="is damaged"):
        read_dataset("voc2007", tmp_path, "test")
    write(tmp_path / name, server.files[name])
    assert ids(read_dataset("voc2007", tmp_path, "test")) == ["c"]
    assert not server.requests


def test_voc2010_scores_on_val_and_only_predicts_on_test(server, tmp_path):
    hidden = DetectionData("voc2010", tmp_path, test="test")
    with pytest.raises(InputError, match="VOC2010test.tar"):
        hidden.summary("test")
    write(tmp_path / "VOC2010test.tar", server.files["VOC2010test.tar"])
    assert not hidden.scorable and ids(hidden.test_set) == ["c"]
    assert not len(hidden.test_set[0].boxes)
    assert ids(hidden.train_set) == ["a", "b"]
    data = DetectionData("voc2010", tmp_path)
    assert data.scorable and (ids(data.train_set), ids(data.test_set)) == (["a"], ["b"])
