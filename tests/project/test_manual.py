"""The wheel, and the manual's code run from it outside the checkout."""

import ast
import contextlib
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, code_in

from betonlite._cli import main
from betonlite._kernels.base.disk_cache import cache_folders

PAGES = ["README.md", *sorted(page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md"))]
ELSEWHERE = {"docs/guides/gpu.md"}  # test_gpu_decoding runs its code, on the emulation and on a real GPU
# These need a network, or have tests of their own. scripts/check is what is running this.
COMMANDS_NOT_RUN = ("pip install ", "scripts/quickstart", "scripts/check", "python scripts/check_gpu.py")
CORE_DEPENDENCIES = ["charset-normalizer", "numba", "numpy", "pillow", "torch", "tqdm"]
END_OF_PAGE = "The page has ended: "
# One process follows all the pages, since importing torch and loading the kernels takes longer than most pages do.
# It reads a line for each page, and runs the page's script as __main__ in a namespace of its own.
PAGE_RUNNER = f"""
import json, runpy, sys, traceback
from betonlite._cli import main

for line in sys.stdin:
    commands, script = json.loads(line)
    try:
        for arguments in commands:
            assert main(arguments) == 0, arguments
        runpy.run_path(script, run_name="__main__")
    except BaseException:
        traceback.print_exc()
        print({END_OF_PAGE!r}, "failed")
    else:
        print({END_OF_PAGE!r}, "passed")
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def blocks_in(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


def pip_install(source, site):
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        source,
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)  # by way of the sdist
    [built] = folder.glob("*.whl")
    return built


def share_kernels(cache):
    """Link the wheel's cache to the suite's, so that each kernel is compiled once.

    A kernel's file is named after a digest of all the kernels' source, so a wheel that differed would compile its own.
    """
    if os.name != "posix":  # Windows lets few users make links.
        return
    suites_own = cache_folders()[0]
    suites_own.mkdir(parents=True, exist_ok=True)
    cache.mkdir()
    (cache / "betonlite").symlink_to(suites_own)


class Newcomer:
    """Has the wheel installed, and a folder of photos."""

    def __init__(self, wheel, folder):
        self.folder, self.site = folder, folder / "site"
        pip_install(wheel, self.site)
        [self.command] = [path for path in self.site.glob("*/betonlite*") if path.is_file()]
        self.environment = {**os.environ, "PYTHONPATH": str(self.site), "NUMBA_CACHE_DIR": str(folder / "cache")}
        share_kernels(folder / "cache")
        self.run(sys.executable, ROOT / "scripts" / "generate_images.py", "photos")
        self.first_steps = self.follow_in_new_processes("README.md")  # makes the train.beton that other pages use
        self.runner = None

    def run(self, *command):
        return run(*command, cwd=self.folder, env=self.environment)

    def prepare(self, page):
        """Write the page's manifest, and its Python as one script. Return its commands' arguments, and the script."""
        commands, code = [], ""
        for language, text in blocks_in(page):
            if language == "python":
                code += text
            elif language == "csv":
                (self.folder / "manifest.csv").write_text(text, "utf-8")
            elif language == "sh":
                for line in text.splitlines():
                    program, *arguments = shlex.split(line, comments=True)
                    if program == "betonlite":
                        commands.append(arguments)
                    else:
                        assert line.startswith(COMMANDS_NOT_RUN)
            else:
                assert language == "text"
        script = self.folder / (re.sub(r"\W", "_", page) + ".py")
        script.write_text(f"{code}\nimport betonlite; print(betonlite.__file__)", "utf-8")
        return commands, str(script)

    def follow_in_new_processes(self, page):
        """Run the page's commands and then its script, as a user would. Return the script's result."""
        commands, script = self.prepare(page)
        for arguments in commands:
            self.run(self.command, *arguments)
        return self.run(sys.executable, script)

    def follow(self, page):
        """Run the page's commands and then its script in the shared process. Return all that they printed."""
        if self.runner is None:
            self.runner = subprocess.Popen(
                [sys.executable, "-u", "-X", "utf8", "-c", PAGE_RUNNER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                cwd=self.folder,
                env=self.environment,
            )
        printed = ""
        try:
            print(json.dumps(self.prepare(page)), file=self.runner.stdin, flush=True)
            for line in self.runner.stdout:
                printed += line
                if END_OF_PAGE in line:
                    break
            assert printed.endswith(f"{END_OF_PAGE} passed\n"), printed
        except BaseException:  # A page that failed or hung must not fail the next one.
            self.stop_runner()
            raise
        return printed

    def stop_runner(self):
        if self.runner is not None:
            self.runner.kill()
            self.runner.communicate()
            self.runner = None


@pytest.fixture(scope="module")
def newcomer(wheel, tmp_path_factory):
    newcomer = Newcomer(wheel, tmp_path_factory.mktemp("newcomer"))
    yield newcomer
    newcomer.stop_runner()


def test_the_wheel_is_pure_python(wheel):
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        others = [name for name in archive.namelist() if not re.search(r"\.(py|cuh?)$|\.dist-info/", name)]
        assert others == ["betonlite/py.typed"]
        cuda_sources = {path.relative_to(ROOT).as_posix() for path in (ROOT / "betonlite").rglob("*.cu*")}
        assert {"betonlite/cuda/jpeg.cu"} < cuda_sources < set(archive.namelist())
        [metadata] = (archive.read(name).decode() for name in archive.namelist() if name.endswith("METADATA"))
    assert re.findall(r"^Requires-Dist: ([\w-]+)[^;\n]*$", metadata, re.M) == CORE_DEPENDENCIES


def test_the_readme_runs_from_the_wheel_and_compiles_once(newcomer):
    cold = newcomer.first_steps
    assert "torch.Size([128, 3, 224, 224]) torch.float16" in cold.stdout
    assert str(newcomer.site) in cold.stdout
    assert "compiling" not in newcomer.follow("README.md")


def test_the_user_is_told_when_the_decoder_compiles(newcomer, tmp_path):
    command = [sys.executable, "-c", "from betonlite._kernels.render.batch import render_jobs; render_jobs.load()"]
    environment = {**newcomer.environment, "NUMBA_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True) as process:
        notice = process.stderr.readline()
        process.kill()  # The notice comes first, so there is no need to wait for the compiler.
    assert "compiling the image decoder" in notice


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if page not in ELSEWHERE and blocks_in(page)])
def test_each_page_runs_from_the_wheel(newcomer, page, request):
    if "SanitizeBoundingBoxes(" in code_in(page):
        request.getfixturevalue("recent_torchvision")
    if re.search(r"^(import|from) datasets", code_in(page), re.M):
        pytest.importorskip("datasets", reason="needs Hugging Face's datasets")
    assert str(newcomer.site) in newcomer.follow(page)


def test_the_quickstart():
    stamp = ROOT / ".venv" / "installed-dev"  # without it, the script would install
    if os.name != "posix" or not stamp.exists() or stamp.read_bytes() != (ROOT / "pyproject.toml").read_bytes():
        pytest.skip("needs bash, and the environment that scripts/check makes")
    assert "images/s at 224x224" in run(ROOT / "scripts" / "quickstart").stdout


def test_installing_from_a_git_url(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    pip_install(f"git+{ROOT.as_uri()}", tmp_path / "site")
    code = "import betonlite.fields; print(betonlite.__file__)"
    printed = run(sys.executable, "-c", code, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path / "site")})
    assert printed.stdout.startswith(str(tmp_path))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    """MkDocs checks the site. This checks the pages as a repository's browser shows them, and the README too."""
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8")):
        linked = (ROOT / page).parent / target if target else ROOT / page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def help_of(capsys, *command):
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
    return capsys.readouterr().out


def test_the_reference_has_every_command_and_option(capsys):
    page = (ROOT / "docs" / "reference" / "commands.md").read_text("utf-8")
    sections = dict(section.split("\n", 1) for section in page.split("\n## ")[1:])
    assert list(sections) == re.findall(r"^    (\w+)", help_of(capsys), re.M)
    for command, section in sections.items():
        usage = help_of(capsys, command).split("\n\n")[0].replace("[-o ", "[--output ")
        assert set(re.findall(r"`(--[\w-]+)", section)) == set(re.findall(r"\[(--[\w-]+)", usage))


def test_troubleshooting_quotes_real_messages():
    """Each message must hold a stretch of some string in the source. The rest of it is filled in when it is raised."""
    strings = {
        node.value
        for path in (ROOT / "betonlite").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    beginnings = {string[:30] for string in strings if len(string) >= 12}
    for _, messages in blocks_in("docs/troubleshooting.md"):
        for message in messages.splitlines():
            assert any(beginning in message for beginning in beginnings), message


def test_the_chart_shows_the_table():
    page, script = (ROOT / "docs" / "performance.md").read_text("utf-8"), runpy.run_path(ROOT / "scripts" / "chart.py")
    assert script["chart"](page) == (ROOT / "docs" / "speed.svg").read_text("utf-8")
