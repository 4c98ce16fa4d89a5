import json
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import read_npz, save_noise

from pscmia import Settings, _progress
from pscmia.attacks import ATTACKS
from pscmia.cli import main
from pscmia.run import resolve_settings


@pytest.fixture
def pscmia(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["pscmia", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return call


def modules_loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "pscmia", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_the_three_stages_run_from_a_settings_file(pscmia, tmp_path):
    (tmp_path / "project").mkdir()
    save_noise(tmp_path / "project/noise.npz", each=60)
    (tmp_path / "project/audit.toml").write_text(
        'data = "noise.npz"\ntrain-size = 10\nshadows = 4\nhidden = [8]\n[training]\nepochs = 2\n',
        encoding="utf-8-sig",
        newline="\r\n",
    )
    assert pscmia("prepare project/audit.toml --shadows 2 --out run")[0] == 0
    assert "run `pscmia capture`" in pscmia("analyze run")[2]
    status, _, progress = pscmia("capture run --scope emulated")
    assert status == 0
    assert "Emulating traces" in progress
    status, output, _ = pscmia("analyze run --attack loss --attack shadow")
    assert status == 0
    assert "Verdict: inconclusive (emulated traces" in output
    status, gated, _ = pscmia("analyze run --attack loss --attack shadow --max-auc 0.9")
    assert (status, "FAILED; the audit is inconclusive" in gated) == (3, True)
    assert pscmia("export run --harden full --out c")[0] == 0
    settings = json.loads((tmp_path / "run/report.json").read_text())["settings"]
    assert (settings["train_size"], settings["shadows"]) == (10, 2)
    assert (settings["attack"], settings["training"]["epochs"]) == (["shadow", "loss"], 2)


@pytest.mark.parametrize(
    ("line", "toml", "words"),
    [
        ("audit --data missing.npz", "", "'missing.npz' does not exist; give an .npz"),
        ("audit --data audit.toml", "", "is not an .npz file"),
        ("audit --data nan.npz", "", "NaN or infinity in 1 record(s), first in row 3; remove"),
        ("audit --data few.npz", "", "18 distinct records give 5 models 0 members"),
        ("audit --data wide.npz", "", "bytes of flash and the STM32F303 has 262,144; use"),
        ("audit --train-size 501", "", "use --train-size 500 or less"),
        ("audit missing.toml", "", "missing.toml cannot be read"),
        ("audit audit.toml", "shadow = 3", "unknown setting 'shadow' (did you mean 'shadows'?)"),
        ("audit audit.toml", "[training]\nepoch = 3", "did you mean 'training.epochs'?"),
        ("audit audit.toml", "epochs = 3", "did you mean 'training.epochs'?"),
        ("audit audit.toml", "seed = true", "seed has True; it should be a valid integer"),
        ("audit audit.toml", "hidden = [8, 0]", "hidden has 0"),
        ("audit audit.toml", "[training]\nlearning_rate = nan", "learning_rate has nan"),
        ("audit audit.toml", "train-size = 20\ntrain_size = 30", "given twice"),
        ("audit audit.toml", "data = digits", "not valid TOML"),
        ("audit --repeats 65", "", "repeats has 65; it should be less than or equal to 64"),
        ("audit --attack lose", "", "unknown attack 'lose' (did you mean 'loss'?)"),
        ("audit --board esp32", "", "unknown board 'esp32'; use one of: stm32f3, xmega"),
        ("audit --arch cnn --data wide.npz", "", "the cnn takes images"),
        ("audit --classifier auto --shadows 1", "", "needs 2 shadows or more"),
        ("study mian", "", "unknown study 'mian' (did you mean 'main'?)"),
        ("study main --data digits --board xmega --board z80", "", "unknown board 'z80'"),
        ("study noise --data digits --train-size 20 --train-size 30", "", "takes one --train-size"),
        ("study train-size --data digits", "", "use --train-size 500 or less"),
        ("audit --data few.npz --data nan.npz", "", "--data is given 2 times"),
        ("prepare --members a --members=b", "", "join the files into one"),
        ("analyze --traces a --traces b --records c", "", "--traces is given 2 times"),
        ("audit --max-auc 0.6 --max-auc 0.9", "", "takes one value; give one"),
        ("analyze . --group patient", "", "give --group to `prepare`"),
        ("audit --seed x", "", "Invalid value for '--seed'"),
        ("audit --sed 1", "", "--sed"),
        ("audit --out audit.toml", "", "is a file, expected a folder"),
        ("audit --out audit.toml/run", "", "check the path"),
        ("analyze nowhere", "", "nowhere is not a run folder"),
        ("capture . --scope rigol", "", "unknown scope 'rigol'"),
        ("capture . --trigger all", "", "unknown trigger 'all'"),
        ("infer few.npz nan.npz --out o.npy", "", "not a model from the `models` folder"),
        ("infer audit.toml nan.npz --out o.npy", "", "use one of: .tflite, .cc"),
        ("infer few.npz nan.npz --out nan.npz", "", "is read by this command"),
        ("analyze", "", "give a run folder, or both --traces and --records"),
        ("analyze . --select CH1", "", "describe --traces"),
        ("analyze --traces few.npz --records audit.toml", "", "has no header line"),
        ("analyze --traces few.npz --records x --attack loss", "", "loss needs the models"),
        ("traces info audit.toml", "", "of an unknown kind"),
        ("traces info few.npz --plot few.npz", "", "must end in .png"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_and_writes_nothing(
    pscmia, tmp_path, line, toml, words
):
    (tmp_path / "audit.toml").write_text(toml)
    np.savez("nan.npz", x=np.where(np.arange(8) == 3, np.nan, 0)[:, None], y=np.arange(8) % 2)
    save_noise("few.npz", each=9)
    save_noise("wide.npz", each=20, features=3000)
    before = set(tmp_path.iterdir())
    status, output, error = pscmia(line)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert words in error
    assert set(tmp_path.iterdir()) == before


def test_traces_info_prints_the_shape_and_the_problems_and_plots(pscmia, tmp_path):
    traces = np.random.default_rng(0).normal(size=(5, 40)).astype(np.float32)
    traces[0, 0], traces[3] = 4.4, 0
    np.save("t.npy", traces)
    assert "1 flat, counting from 0: 3" in pscmia("traces info t.npy --plot t.png")[1]
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
    assert "will not be replaced" in pscmia("traces info t.npy --plot t.png")[2]
    assert json.loads(pscmia("traces info t.npy --json")[1]) == {
        "traces": 5,
        "samples": 40,
        "dtype": "float32",
        "first": 4.4,
        "problems": {"flat": [3]},
    }
    assert not {"jax", "llvmlite", "matplotlib"} & modules_loaded_by("traces", "info", "t.npy")


def test_infer_runs_a_runs_own_model_on_the_host_and_on_the_largest_board(pscmia, run):
    stored = read_npz(run / "inputs.npz")
    np.save("x.npy", stored["inputs"][-50:])
    assert "cycles" not in pscmia("infer run/models/target.npz x.npy --out a.npy")[1]
    output = pscmia("infer run/models/target.npz x.npy --board cortex-m4 --out b.npy")[1]
    assert re.search(
        r"Emulated cortex-m4: [\d,]+ cycles .* bytes of flash, .* bytes of RAM", output
    )
    np.testing.assert_array_equal(np.load("a.npy"), np.load("b.npy"))
    assert (np.load("a.npy").argmax(axis=1) == stored["logits"][-50:].argmax(axis=1)).mean() > 0.9


def test_an_unknown_attack_lists_them_all(pscmia):
    status, _, error = pscmia("audit --attack list")
    assert status == 2
    assert all(name in error for name in ATTACKS)


def test_keywords_override_settings():
    settings = resolve_settings(Settings(seed=3, shadows=2, out="a"), {"seed": 0, "board": None})
    assert (settings.seed, settings.shadows, settings.out.name) == (0, 2, "a")


def test_help_loads_no_heavy_library():
    assert not {"jax", "llvmlite", "numpy"} & modules_loaded_by("--help")


@pytest.mark.parametrize("command", ["capture", "analyze"])
def test_a_repeated_command_loads_no_library_that_computes(run, command):
    loaded = modules_loaded_by(command, run)
    assert "zarr" in loaded
    assert not {"jax", "sklearn", "scipy.stats", "matplotlib"} & loaded


@pytest.mark.parametrize(("seconds", "told"), [(30, ["about 9 min."]), (0.5, [])])
def test_long_work_says_early_how_long_it_will_take(seconds, told, monkeypatch, capsys):
    clock = [0]

    def models():
        for number in range(20):
            clock[0] += seconds
            yield number

    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    monkeypatch.setattr(_progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    assert list(_progress.track(models(), "Training", 20)) == list(range(20))
    assert re.findall(r"Training: the rest will take (.*)", capsys.readouterr().err) == told
