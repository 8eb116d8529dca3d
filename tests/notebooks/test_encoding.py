"""Ganymede reads, writes and signs notebooks without nbformat, and must agree with it."""

import copy
import os
from pathlib import Path

import nbformat
from hypothesis import HealthCheck, given, settings
from nbformat.sign import NotebookNotary
from support.strategies import notebooks

from ganymede.notebooks import ipynb
from ganymede.notebooks.encoding import Encoder
from ganymede.storage.trust import JupyterNotary


@given(notebooks(), notebooks())
def test_the_bytes_are_nbformats_and_read_back_the_same(first, second):
    encoder = Encoder()
    for content in (first, second | {"cells": first["cells"][:2] + second["cells"]}):
        data = encoder.file_bytes(content)
        assert data.decode() == nbformat.v4.writes(nbformat.from_dict(copy.deepcopy(content))) + "\n"
        assert ipynb.parse(data, "it") == content


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(notebooks())
def test_each_notary_honours_the_others_signature(content):
    ours, other = JupyterNotary(Path("/nowhere")), content | {"stray": [1]}
    ours.sign(content, Encoder())
    with NotebookNotary(data_dir=os.environ["JUPYTER_DATA_DIR"]) as theirs:
        assert theirs.check_signature(nbformat.from_dict(content))
        theirs.unsign(nbformat.from_dict(other))
        assert not ours.is_signed(other, Encoder())
        theirs.sign(nbformat.from_dict(other))
    assert ours.is_signed(other, Encoder())
    assert os.stat(f"{os.environ['JUPYTER_DATA_DIR']}/notebook_secret").st_mode & 0o077 == 0
