"""The code in the manual and in docstrings runs, and the manual leaves nothing out."""

import dataclasses
import doctest
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from public import PUBLIC, RECORDS

import dsparse as ds
from dsparse.cli.parser import make_parser

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def code_in(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_examples(text, name, **predefined):
    examples = doctest.DocTestParser().get_doctest(text, predefined, name, name, 0)
    report = []
    outcome = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(
        examples, out=report.append
    )
    assert outcome.attempted and not outcome.failed, "".join(report)


# A method shares its function's docstring.
DOCSTRINGS = {member.__doc__: name for name, member in reversed(PUBLIC.items())}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", sorted(DOCSTRINGS.values()))
def test_docstrings(name):
    run_examples(PUBLIC[name].__doc__, name, ds=ds, np=np)


@pytest.mark.parametrize("page", [page for page in PAGES if code_in(PAGES[page], "python")])
@pytest.mark.slow
def test_programs(page, request):
    def connect(*address, **options):
        return request.getfixturevalue("client")

    if "s3://" in "".join(code_in(PAGES[page], "python")):
        bucket, environment = request.getfixturevalue("s3"), request.getfixturevalue("monkeypatch")
        for name in ("endpoint_url", "key", "secret"):
            environment.setenv(f"S3_{name.upper()}", bucket.options[name])
        bucket.boto.create_bucket(Bucket="my-bucket")
        ds.eye(9).write("s3://my-bucket/edges.parquet/", storage_options=bucket.options)

    # Whichever cluster a page asks for, it gets the tests' own.
    program = "\n".join(code_in(PAGES[page], "python")).replace("Client(", "connect(")
    exec(compile(program, page, "exec"), {"__name__": "__main__", "connect": connect})


@pytest.mark.parametrize("page", [page for page in PAGES if code_in(PAGES[page], "pycon")])
def test_transcripts(page):
    run_examples("\n".join(code_in(PAGES[page], "pycon")), page)


def test_commands_have_real_flags():
    scripts = "\n".join(code for text in PAGES.values() for code in code_in(text, "sh"))
    commands = re.findall(r"^dsparse (.*)", scripts, re.MULTILINE)
    assert commands
    for command in commands:
        make_parser().parse_args(shlex.split(command, comments=True))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_api_page_names_every_call():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGES["docs/api.md"]))))
    names = {name.rpartition(".")[2] for name in PUBLIC.keys() - RECORDS.keys()}
    ufuncs = {name for name in names if isinstance(getattr(np, name, None), np.ufunc)}
    names |= {field.name for record in RECORDS.values() for field in dataclasses.fields(record)}
    assert not sorted(names - ufuncs - words)
