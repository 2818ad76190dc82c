"""The repository itself: its examples, its README and its distributions."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
import yaml

from .conftest import REPOSITORY, python

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
PROGRAMS = Path(sys.executable).parent


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_generated_is_up_to_date():
    done = python("-m", "schemac", "compile", "--check")

    assert done.returncode == 0, f"run `schemac compile`:\n{done.stdout}{done.stderr}"


@pytest.mark.slow
def test_generated_passes_black_and_ruffs_defaults():
    run(sys.executable, "-m", "black", "--check", REPOSITORY / "generated")
    run(sys.executable, "-m", "ruff", "check", "--isolated", REPOSITORY / "generated")


def test_every_package_is_distributed():
    found = {
        ".".join(each.parent.relative_to(REPOSITORY).parts)
        for each in (REPOSITORY / "schemac").rglob("*.py")
    }

    assert found | {"schemac.templates"} == set(
        PROJECT["tool"]["setuptools"]["packages"]
    )


def follow(text, folder, scripts_in=".", programs=PROGRAMS):
    """Run a page's commands in one shell, and then its Python."""
    shutil.copytree(REPOSITORY / "schemas", folder / "schemas")
    path = os.pathsep.join([str(programs), os.environ["PATH"]])
    shell, script = (
        "".join(re.findall(f"```{kind}\n(.*?)```", text, re.DOTALL))
        for kind in ("sh", "python")
    )
    out = run("bash", "-ec", shell, cwd=folder, env=os.environ | {"PATH": path})
    return out, run(programs / "python", "-c", script, cwd=folder / scripts_in)


def check_the_readmes_example(folder, programs):
    example = (REPOSITORY / "README.md").read_text().partition("## Example")[2]

    out, printed = follow(example.partition("\n## ")[0], folder, programs=programs)

    assert float(re.search(r"accuracy +(\S+)", out)[1]) > 0.8
    assert "churned_probabilities" in printed


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path):
    page = (REPOSITORY / "docs" / "tutorial.md").read_text()

    out, printed = follow(page, tmp_path, "shop")

    before, after = re.findall(r" accuracy +(\S+)", out)
    assert float(before) == float(after) > 0.8
    assert "record 4: churned = false" in out
    assert "Order.returned: added, as bool" in out
    assert "No field has drifted" in out
    assert "<svg" in (tmp_path / "shop" / "report.html").read_text()
    assert "churned_probabilities" in printed


def test_the_manuals_links_lead_somewhere():
    for page in [*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").glob("*.md")]:
        text = re.sub("```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall("(?m)^#+ (.*)", target.read_text().lower())
                names = [re.sub(r"[^\w -]", "", e).replace(" ", "-") for e in headings]
                assert anchor in names, f"{page.name}: {file}#{anchor}"


@pytest.mark.packaging
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_the_readmes_example_runs_from_an_install(tmp_path, form):
    source, scripts = f"git+{REPOSITORY.as_uri()}", tmp_path / "venv" / "bin"
    if form == "wheel":
        run("git", "clone", REPOSITORY, clone := tmp_path / "clone")
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, clone)
        (source,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(scripts / "pip", "install", source)
    (work := tmp_path / "work").mkdir()

    run(scripts / "schemac", "compile", REPOSITORY / "schemas/user.avsc", "-o", "a", cwd=work)  # fmt: skip
    assert "torch" not in run(scripts / "pip", "list")

    # In place of requirements.txt, as torch is large. The install still comes first.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "core.pth").write_text(sysconfig.get_path("purelib"))
    where = run(scripts / "python", "-c", "import schemac; print(schemac)", cwd=work)
    assert str(packages) in where
    check_the_readmes_example(work, scripts)


@pytest.mark.packaging
def test_the_ci_and_pre_commit_instructions_run_from_a_clone(tmp_path):
    page = (REPOSITORY / "docs" / "compiling.md").read_text()
    section = page.partition("## CI and pre-commit")[2].partition("\n## ")[0]
    pin, steps, hooks = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    run("git", "clone", REPOSITORY, tmp_path / "schemac")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run("git", "init", "-b", "main", shop := tmp_path / "shop")
    shutil.copytree(REPOSITORY / "schemas", shop / "schemas")
    (shop / "pyproject.toml").write_text(
        'tool.schemac.schemas = ["schemas/user.proto"]'
    )
    (shop / ".pre-commit-config.yaml").write_text(hooks)
    environment = os.environ | {
        "PATH": os.pathsep.join([str(tmp_path / "venv" / "bin"), os.environ["PATH"]]),
        "PRE_COMMIT_HOME": str(tmp_path / "cache"),
    }
    commit = "git -c user.name=a -c user.email=a@example.com commit -am change"
    pre_commit = f"{sys.executable} -m pre_commit"

    def shell(script, folder=shop):
        return run("bash", "-ec", script, cwd=folder, env=environment)

    shell(pin)
    shell(f"{pre_commit} install; git add .; {commit}")

    shell("pip uninstall -y schemac; git clone . ../runner/shop")
    out = [shell(e["run"], tmp_path / "runner/shop") for e in yaml.safe_load(steps)]
    assert "Successfully installed schemac" in out[0]
    assert "generated is up to date" in out[1]

    shell("sed -i.old 's/ country = / region = /' schemas/user.proto")
    with pytest.raises(AssertionError, match=r"(?s:Failed.*)\n *\+.*region"):
        shell(commit)
    with pytest.raises(AssertionError, match="files were modified by this hook"):
        shell(f"{pre_commit} try-repo ../schemac schemac-compile --all-files")
    shell(commit)
