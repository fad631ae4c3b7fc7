"""A dataset with an index, as its first release wrote it, opens whole and gives the same batches."""

import hashlib
import json
import shutil
import tarfile
import zlib

import numpy as np
import pytest
from golden import make_index
from helpers import ROOT

from betonlite import Reader, VersionError, append, list_versions
from betonlite._cli import main


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    with tarfile.open(ROOT / "tests/golden/index-1.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


def without(rows, *numbers):
    return [row for number, row in enumerate(rows) if number not in numbers]


def expected_versions():
    """Return each version's samples, with the number of its picture in place of each image."""
    two = without([{"image": n, "label": n % 2, "caption": f"n°{n}"} for n in range(240)], 0, 100)
    three = [row | {"score": number / 4} for number, row in enumerate(two)]
    four = three + [{"image": n, "label": [2, 0][n % 2], "caption": f"n°{n}", "score": -n} for n in range(240, 300)]
    five = [row | {"caption": f"#{number}"} for number, row in enumerate(four)]
    six = without(five, 5, 290)
    return {2: two, 3: three, 4: four, 5: five, 6: six, 7: six, 8: without(six, 200)}


def test_every_version_opens_whole(golden):
    expected = expected_versions()
    assert [version.number for version in list_versions(golden / "pets")] == list(expected)
    for version, rows in expected.items():
        reader = Reader(golden / "pets", version=version)
        assert list(reader.class_names) == (["cat", "dog"] if version < 4 else ["cat", "dog", "fox"])
        for sample, row in zip(reader, rows, strict=True):
            assert np.array_equal(sample["image"], make_index.picture(row["image"]))
            assert sample | {"image": row["image"]} == row
    with pytest.raises(VersionError, match="version 1"):
        Reader(golden / "pets", version=1)
    assert not main(["verify", str(golden / "pets")])


def test_it_can_still_be_changed(golden, tmp_path):
    pets = shutil.copytree(golden / "pets", tmp_path / "pets")
    assert append(pets, [(*make_index.sample(7), 0.5)], **make_index.QUIET).number == 9
    assert Reader(pets).column("score").tolist() == [row["score"] for row in expected_versions()[8]] + [0.5]


def test_the_index_can_be_read_as_the_format_page_says(golden):
    pets = golden / "pets"
    envelope = json.loads((pets / "index/00000006.json").read_bytes())
    index = envelope["content"]
    compact_json = json.dumps(index, sort_keys=True, separators=(",", ":"))
    assert (envelope["format"], envelope["sha256"]) == (1, hashlib.sha256(compact_json.encode()).hexdigest())

    def deleted(entry):
        steps = np.frombuffer(zlib.decompress((pets / entry["name"]).read_bytes()), "<i8")
        return set(np.cumsum(steps).tolist())

    def values(entry, name):
        assert (pets / entry["name"]).stat().st_size == entry["size"]
        return list(Reader(pets / entry["name"]).column(name))

    column = index["columns"]["score"]
    covered = sorted(set(range(column["covers"])) - deleted(column["without"]))
    scores = dict(zip(covered, values(column["file"], "score"), strict=True))
    scores |= enumerate(values(index["shards"][-1], "score"), column["covers"])
    kept = sorted(set(range(sum(shard["samples"] for shard in index["shards"]))) - deleted(index["deleted"]))
    assert [scores[number] for number in kept] == [row["score"] for row in expected_versions()[6]]


def test_seeded_batches_and_saved_states_are_as_released(golden):
    released = json.loads((golden / "orders.json").read_text())
    cases = make_index.cases(golden)
    assert list(cases) == list(released)
    for name, case in cases.items():
        recorded = make_index.record(*case)
        assert (recorded["before"], recorded["after"]) == (released[name]["before"], released[name]["after"]), name
        resumed = make_index.loader_of(*case)
        resumed.load_state_dict(released[name]["state"])
        assert make_index.digests(resumed) == released[name]["after"], name
