"""The per-user cache, and checksummed downloads into it."""

import hashlib
import io
import os
import sys
from pathlib import Path

from jaxmargin.errors import InputError
from jaxmargin.io.files import write_atomically

HOMES = {
    "usps": "https://hastie.su.domains/ElemStatLearn/datasets/",
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "qmnist": "https://raw.githubusercontent.com/facebookresearch/qmnist/master/",
    "uci": "https://archive.ics.uci.edu/ml/machine-learning-databases/",
}

# A key is the name of a home, and then the file's address there.
CHECKSUMS = {
    "mnist/t10k-images-idx3-ubyte.gz": (
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
    ),
    "mnist/t10k-labels-idx1-ubyte.gz": (
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
    ),
    "mnist/train-images-idx3-ubyte.gz": (
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
    ),
    "mnist/train-labels-idx1-ubyte.gz": (
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
    ),
    "qmnist/qmnist-test-labels-idx2-int.gz": (
        "9fbcbe594c3766fdf4f0b15c5165dc0d1e57ac604e01422608bb72c906030d06"
    ),
    "qmnist/qmnist-train-labels-idx2-int.gz": (
        "2c05dc77f6b916b38e455e97ab129a42a444f3dbef09b278a366f82904e0dd9f"
    ),
    "uci/breast-cancer-wisconsin/breast-cancer-wisconsin.data": (
        "402c585309c399237740f635ef9919dc512cca12cbeb20de5e563a4593f22b64"
    ),
    "uci/liver-disorders/bupa.data": (
        "a166a3e7a6f4dc41aaaedc59a107e57d8adcaeb8821f0873d756982f1ea74c92"
    ),
    "uci/statlog/heart/heart.dat": (
        "f5f3b4204c285bafadd85cb735f38b47689f2be7047feb172dcbeab648110bf9"
    ),
    "uci/housing/housing.data": (
        "baadf72995725d76efe787b664e1f083388c79ba21ef9a7990d87f774184735a"
    ),
    "uci/letter-recognition/letter-recognition.data": (
        "2b89f3602cf768d3c8355267d2f13f2417809e101fc2b5ceee10db19a60de6e2"
    ),
    "uci/pendigits/pendigits.tes": (
        "8bd03229c5c5291fefe43e45465dd948d2645bf23328b9d993e0b777666b2015"
    ),
    "uci/pendigits/pendigits.tra": (
        "e2b9eb9f0d0467e2b64a4816a3420edf2b8043447576f4b84337aba44a9f97d3"
    ),
    "uci/pima-indians-diabetes.data": (
        "06f5b7c2cd7bca686fda4f92eab5f61e7ff6426a9acefa2e3dda04fc54293cf5"
    ),
    "uci/statlog/satimage/sat.trn": (
        "e896dc88a960fa2404160fc4c3cb3dc53fcf4afd80ba920bf2d261bd42d12613"
    ),
    "uci/statlog/satimage/sat.tst": (
        "4b9167b8a92baafafed7c8809aef86d0683a5e685c19d98d119fa6974f0f2479"
    ),
    "uci/undocumented/connectionist-bench/sonar/sonar.all-data": (
        "e90434cdbf00fcf93ffa911fe447ae25606979658e60f1d32e155c3b5240234d"
    ),
    "usps/zip.test.gz": (
        "8dacc3c6e136af6c3488de9e5113a7daf140c8c2f1f0b61c54ee02f03f1a962f"
    ),
    "usps/zip.train.gz": (
        "66ebf231ab51f2cf6ac1a892d0f98ccffee1079d7a5db638c1f11f366046ca16"
    ),
}
_WITHDRAWN = "pima-indians-diabetes.data"


def cache_folder() -> Path:
    """The platform's cache folder for this user and this project."""
    import pooch

    return Path(pooch.os_cache("jaxmargin"))


def fetch(home: str, address: str) -> Path:
    """The path of a checked copy of a file, which is downloaded if there is none.

    It lies in `$JAXMARGIN_DATA` if that is set, and otherwise in the cache.
    """
    import pooch
    import requests

    chosen = os.environ.get("JAXMARGIN_DATA")
    folder = Path(chosen).expanduser() if chosen else cache_folder() / "data"
    path = folder / home / Path(address).name
    url, sha256 = HOMES[home] + address, CHECKSUMS[f"{home}/{address}"]
    if path.exists():
        # Someone may have put this file here by hand, so it is never replaced.
        if pooch.file_hash(str(path)) != sha256:
            raise InputError(
                f"{path} does not match its checksum; delete it to download it again, "
                "or give its path in place of the set's name to use it as it is"
            )
        return path
    if address == _WITHDRAWN:
        raise InputError(
            f"cannot get {path.name}: its publisher has withdrawn it; if you have a "
            f"copy, put it at {path}, or give its path in place of the set's name"
        )
    # Otherwise a server may pack a .gz file again, or have it unpacked on arrival.
    headers, content = {"Accept-Encoding": "identity"}, io.BytesIO()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        print(f"Downloading {url}", file=sys.stderr)
        pooch.HTTPDownloader(progressbar=True, headers=headers)(url, content, None)
        if hashlib.sha256(content.getvalue()).hexdigest() == sha256:
            with write_atomically(path) as file:
                file.write(content.getvalue())
            return path
        cause = "the download does not match its checksum"
    except requests.HTTPError as error:
        cause = f"the server answered {getattr(error.response, 'status_code', error)}"
    except requests.exceptions.ChunkedEncodingError:
        cause = "the download was cut off"
    except requests.RequestException:
        cause = "the server cannot be reached"
    except OSError as error:
        cause = f"it cannot be written there ({error.strerror or 'no permission'})"
    raise InputError(
        f"cannot get {path.name}: {cause}; download {url} and put it at {path}, "
        f"or set JAXMARGIN_DATA to a folder that holds {home}/{path.name}"
    )
