import hashlib
import http.server
import pickle
import shutil
import signal
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rotax.datasets import cifar, downloads
from rotax.datasets.benchmarks import load
from rotax.datasets.downloads import Download
from rotax.errors import UserError

BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
NAMES = ("airplane", "automobile")


@pytest.fixture
def images(noise):
    return noise(6, 2, 32, 32, 3)


@pytest.fixture
def write(save, images):
    def write_version(version):
        for batch, pair in zip(BATCHES, images, strict=True):
            planes = pair.transpose(0, 3, 1, 2).reshape(2, -1)
            if version == "bin":
                save(f"cifar-10-batches-bin/{batch}.bin", np.insert(planes, 0, [1, 0], axis=1).tobytes())
            else:
                save(f"cifar-10-batches-py/{batch}", pickle.dumps({"data": planes, "labels": [1, 0]}, protocol=2))
        if version == "bin":
            return save("cifar-10-batches-bin/batches.meta.txt", b"airplane\nautomobile\n\n").parent
        return save("cifar-10-batches-py/batches.meta", pickle.dumps({"label_names": list(NAMES)}, protocol=2)).parent

    return write_version


def pack(folder):
    stem = "cifar-10-binary" if folder.name.endswith("bin") else "cifar-10-python"
    archive = shutil.make_archive(str(folder.with_name(stem)), "gztar", folder.parent, folder.name)
    shutil.rmtree(folder)
    return Path(archive)


@pytest.mark.parametrize("version", ["bin", "py"])
@pytest.mark.parametrize("packed", [False, True])
def test_reads_every_form(write, images, tmp_path, version, packed):
    place = pack(write(version)) if packed else write(version)
    for directory in (tmp_path, place):
        dataset = load("cifar10", str(directory))
        assert (dataset.classes, dataset.complete) == (NAMES, False)
        assert_array_equal(dataset.train.images, images[:5].reshape(10, 32, 32, 3))
        assert_array_equal(dataset.test.images, images[5])
        assert dataset.train.labels.tolist() == [1, 0] * 5
    assert load("cifar10", str(tmp_path), image_size=8).test.images.shape == (2, 8, 8, 3)


@pytest.mark.parametrize(("version", "name"), [("bin", "data_batch_3.bin"), ("py", "data_batch_3")])
def test_truncated_and_missing_files_are_refused(write, tmp_path, version, name):
    file = write(version) / name
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UserError, match=f"{name} is .*truncated"):
        load("cifar10", str(tmp_path))
    file.unlink()
    with pytest.raises(UserError, match=f"{name} is missing"):
        load("cifar10", str(tmp_path))


@pytest.mark.parametrize(("name", "content"), [("data_batch_2.bin", b""), ("batches.meta.txt", b"airplane")])
def test_an_empty_batch_and_a_label_without_a_name_are_refused(write, tmp_path, name, content):
    (write("bin") / name).write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        load("cifar10", str(tmp_path))


def test_a_truncated_archive_is_refused(write, tmp_path):
    archive = pack(write("bin"))
    archive.write_bytes(archive.read_bytes()[:-5000])
    with pytest.raises(UserError, match=r"gz is .*truncated"):
        load("cifar10", str(tmp_path))


def test_a_pickle_cannot_run_code(write, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return Path.mkdir, (tmp_path / "made",)

    (write("py") / "test_batch").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(UserError, match="asks to run"):
        load("cifar10", str(tmp_path))
    assert not (tmp_path / "made").exists()


def test_super_classes_come_from_the_data_unless_csi_is_asked_for(save, tmp_path):
    records = np.zeros((4, 3074), np.uint8)
    records[:, :2] = [[19, 0], [6, 25], [0, 30], [5, 39]]  # The first is not the official grouping.
    for split in ("train", "test"):
        save(f"cifar-100-binary/{split}.bin", records.tobytes())
    save("cifar-100-binary/coarse_label_names.txt", "\n".join("abcdefghijklmnopqrst").encode())
    assert load("cifar100", str(tmp_path)).train.labels.tolist() == [19, 6, 0, 5]
    assert load("cifar100_csi", str(tmp_path)).test.labels.tolist() == [19, 5, 15, 11]


@pytest.fixture
def publisher(write, monkeypatch):
    """A loopback server in place of CIFAR-10's. Its `body` and `status` can be spoilt."""
    archive = pack(write("bin"))
    content = archive.read_bytes()
    served = types.SimpleNamespace(body=content, status=200, requests=0, may_answer=threading.Event())
    served.may_answer.set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            served.may_answer.wait(60)
            self.send_response(served.status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(served.body)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
    download = Download(url, hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(cifar, "CIFAR10", cifar.CIFAR10._replace(download=download))
    yield served
    served.may_answer.set()
    server.shutdown()
    server.server_close()


def test_downloads_once(publisher, images, tmp_path):
    cache = tmp_path / "cache"
    assert_array_equal(load("cifar10", str(cache)).test.images, images[5])
    assert [file.name for file in cache.iterdir() if file.suffix != ".lock"] == ["cifar-10-binary.tar.gz"]
    publisher.status = 404
    assert load("cifar10", str(cache)).classes == NAMES


@pytest.mark.parametrize(("fault", "cause"), [("cut", ""), ("changed", "checksum is wrong"), ("down", "503")])
def test_a_failed_download_leaves_nothing(publisher, tmp_path, fault, cause):
    publisher.body = {"cut": publisher.body[:999], "changed": publisher.body[::-1], "down": b""}[fault]
    publisher.status = 503 if fault == "down" else 200
    cache = tmp_path / "cache"
    with pytest.raises(UserError, match=f"{cause}.* by hand and put it at .*cache/cifar-10-binary.tar.gz"):
        load("cifar10", str(cache))
    assert not [file for file in cache.iterdir() if file.suffix != ".lock"]


def test_a_silent_server_is_given_up(publisher, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "SECONDS_OF_SILENCE", 0.05)
    publisher.may_answer.clear()
    with pytest.raises(UserError, match="timed out"):
        load("cifar10", str(tmp_path / "cache"))


def test_one_ctrl_c_ends_a_stalled_download(publisher, tmp_path):
    publisher.may_answer.clear()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            downloads.fetch(cifar.CIFAR10.download, tmp_path / "cache")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not [file for file in (tmp_path / "cache").iterdir() if file.suffix != ".lock"]


def test_tasks_that_start_together_download_once(publisher, tmp_path):
    with ThreadPoolExecutor(4) as tasks:
        files = list(tasks.map(downloads.fetch, [cifar.CIFAR10.download] * 4, [tmp_path / "cache"] * 4))
    assert publisher.requests == 1 and all(file.read_bytes() == publisher.body for file in files)
