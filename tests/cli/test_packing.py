import io
import os
import tarfile

import pytest

from gputide.cli.packing import MAX_BYTES, FolderTooLargeError, pack


def packed_files(folder):
    archive = io.BytesIO()
    pack(folder, archive)
    with tarfile.open(fileobj=archive) as tar:
        return {entry.name: tar.extractfile(entry).read() for entry in tar if entry.isfile()}


def write(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def test_code_travels_but_environments_and_state_do_not(tmp_path):
    for name in ("train.py", "models/net.py", ".git/HEAD", "env/pyvenv.cfg", "state/site.lock"):
        write(tmp_path / name)
    write(tmp_path / "state/admin.token")
    assert packed_files(tmp_path).keys() == {"train.py", "models/net.py"}


def test_links_are_followed_but_not_round_in_circles(tmp_path):
    write(tmp_path / "shared/common.py", b"x = 1")
    (project := tmp_path / "project").mkdir()
    (project / "lib").symlink_to(tmp_path / "shared")
    (project / "again").symlink_to(project)
    (project / "dangling").symlink_to(tmp_path / "nothing")
    assert packed_files(project) == {"lib/common.py": b"x = 1"}


def test_a_folder_with_bulk_data_is_refused(tmp_path):
    write(tmp_path / "data.bin")
    os.truncate(tmp_path / "data.bin", MAX_BYTES + 1)
    with pytest.raises(FolderTooLargeError, match="--working-dir"):
        packed_files(tmp_path)
