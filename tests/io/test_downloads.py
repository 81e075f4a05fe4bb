import gzip
import hashlib
import http.server
import socket
import threading

import numpy as np
import pytest

from jaxmargin import InputError
from jaxmargin.io import downloads, load_data

CONTENT = gzip.compress(b"6.0000" + b" -0.5" * 256 + b"\n7.0000" + b" 1" * 256 + b"\n")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        reply = self.path.split("/")[1]
        if reply == "absent":
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        bodies = {"good": CONTENT, "cut": CONTENT[:20], "corrupt": CONTENT[::-1]}
        self.wfile.write(bodies[reply])

    def log_message(self, *_):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMARGIN_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("train", "test"):
        checksum = hashlib.sha256(CONTENT).hexdigest()
        monkeypatch.setitem(downloads.CHECKSUMS, f"usps/zip.{name}.gz", checksum)
    return tmp_path / "usps"


@pytest.fixture
def serve(cache, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()

        def serve(reply):
            url = f"http://127.0.0.1:{server.server_port}/{reply}/"
            monkeypatch.setitem(downloads.HOMES, "usps", url)
            return server.requests

        yield serve
        server.shutdown()
        thread.join()


def test_a_download_shows_progress_and_is_cached(serve, cache, capsys):
    requests = serve("good")
    assert load_data("usps").train.y.tolist() == [6, 7]
    assert "100%" in capsys.readouterr().err
    assert (cache / "zip.train.gz").read_bytes() == CONTENT
    load_data("usps")
    assert requests == ["/good/zip.train.gz", "/good/zip.test.gz"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [("cut", "cut off"), ("corrupt", "checksum"), ("absent", "answered 404")],
)
def test_a_bad_reply_leaves_nothing_behind(reply, cause, serve, cache):
    serve(reply)
    with pytest.raises(InputError, match=f"zip.train.gz.*{cause}"):
        load_data("usps")
    assert list(cache.iterdir()) == []
    serve("good")
    assert load_data("usps").test.x.shape == (2, 256)


def test_offline_the_error_says_what_to_put_where(cache, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        home = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        monkeypatch.setitem(downloads.HOMES, "usps", home)
        with pytest.raises(InputError, match="cannot be reached") as caught:
            load_data("usps")
    assert f"{home}zip.train.gz and put it at {cache / 'zip.train.gz'}" in str(
        caught.value
    )


def test_a_changed_copy_is_reported_and_kept(serve, cache):
    requests = serve("good")
    cache.mkdir()
    (cache / "zip.train.gz").write_bytes(b"mine")
    with pytest.raises(InputError, match="does not match its checksum"):
        load_data("usps")
    assert (cache / "zip.train.gz").read_bytes() == b"mine"
    assert requests == []


@pytest.mark.parametrize(
    ("name", "train", "test", "zeros"),
    [("usps", (7291, 256), 2007, 1194), ("mnist", (60000, 784), 10000, 5923)],
)
def test_real_sets(name, train, test, zeros, data_folder):
    dataset = load_data(name)
    assert dataset.train.x.shape == train
    assert len(dataset.test.y) == test
    assert np.sum(dataset.train.y == 0) == zeros
