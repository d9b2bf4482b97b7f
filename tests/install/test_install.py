"""The package as users install it, run outside the checkout."""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_wheel_and_a_git_url_each_run_the_demo(tmp_path):
    venv.create(tmp_path / "env", with_pip=True)

    def run(program, *arguments):
        line = [tmp_path / "env" / "bin" / program, *arguments]
        return subprocess.run(
            line, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def type_check(arguments):
        call = f"import f2llm_tevatron as f; f.load_dataset(name='full', {arguments})"
        line = [sys.executable, "-m", "mypy", "--python-executable", "env/bin/python", "-c", call]
        return subprocess.run(line, cwd=tmp_path, stdout=subprocess.PIPE, text=True).stdout

    run("pip", "wheel", "--quiet", "--no-deps", ROOT)
    for number, requirement in enumerate([*tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"]):
        run("pip", "install", "--quiet", requirement)
        assert "<100: 50, 100-299: 50" in run("f2llm-tevatron", "demo", "--out", f"demo-{number}")
        assert "site-packages" in run(
            "python", "-c", "import f2llm_tevatron as f; print(f.__file__)"
        )
        assert 'Unexpected keyword argument "neg_kk"' in type_check("neg_kk=3")
        assert "Success" in type_check("neg_k=3, include=['a'], split='train', streaming=True")
        run("pip", "uninstall", "--quiet", "--yes", "f2llm-tevatron")
    assert number == 1
    assert "torch==" not in run("pip", "freeze")
