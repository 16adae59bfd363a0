import json
import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from engine import convert_array
from engine.errors import DicomnodeError
from engine.models.info import read_model_info
from tests.support.images import hounsfield, load
from tests.support.peers import free_port, wait_until
from tests.support.synthetic import SPACING_MM, scan
from trainer.errors import Diverged
from trainer.evaluation.interpolation import evenness, sweep
from trainer.evaluation.paired import evaluate
from trainer.training import ranks
from trainer.training.loop import Budget, Observer
from trainer.training.recipe import Recipe
from trainer.training.run import report_folder, train

SMALL = ("--patch", 48, "--batch", 2, "--device", "cpu")


def domains(exams, *roles):
    return [part for role in roles or ("soft", "sharp") for part in (f"--{role}", exams / role)]


def error(model, source, target, to):
    converted = convert_array(scan(99, source), SPACING_MM, source=f"siemens:{source}", to=to, model=model)
    return np.std(converted - scan(99, target)) / np.std(scan(99, source) - scan(99, target))


def test_unpaired_model_converts_folders_and_names_nobody(dicomnode, exams, tmp_path):
    model = tmp_path / "site.safetensors"
    dicomnode("train", *domains(exams), *SMALL, "--steps", 12, "--out", model)
    assert error(model, "B30f", "B70f", "sharp") < 0.5
    assert error(model, "B70f", "B30f", "soft") < 0.25
    dicomnode("convert", exams / "soft", tmp_path / "out", "--to", "sharp", "--model", model)
    assert len(list((tmp_path / "out").rglob("*.dcm"))) == 12
    dicomnode("evaluate", exams / "pairs", "--model", model, "--report", tmp_path / "report")
    assert not read_model_info(model).header.architecture["split"]
    assert {file.name for file in report_folder(model).iterdir()} == {
        "losses.png",
        "samples.png",
        "history.json",
    }
    for file in [model, *report_folder(model).iterdir(), *(tmp_path / "report").iterdir()]:
        assert b"secret" not in file.read_bytes().lower()


def test_three_domains_convert_from_the_middle_both_ways(dicomnode, exams, tmp_path):
    model = tmp_path / "three.safetensors"
    dicomnode("train", *domains(exams, "soft", "middle", "sharp"), *SMALL, "--steps", 4, "--out", model)
    assert read_model_info(model).header.architecture["split"]
    assert error(model, "B50f", "B30f", "soft") < 0.5
    assert error(model, "B50f", "B70f", "sharp") < 0.5
    losses = json.loads((report_folder(model) / "history.json").read_text())[-1]["losses"]
    assert losses["self-consistency"] > 0


def test_adversarial_training_moves_the_curves_and_the_unet(exams, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.training.checkpoint.History.best", property(lambda self: self.records[-1]))
    recipe = Recipe(soft=exams / "soft", sharp=exams / "sharp", patch=48, batch=2, steps=0)
    start = load_file(train(recipe, tmp_path / "start", "cpu").file)
    later = load_file(train(recipe.model_copy(update={"steps": 5}), tmp_path / "later", "cpu").file)
    unchanged = {name for name in start if torch.equal(start[name], later[name])}
    assert unchanged == {"target_codes.seeds"}


@pytest.mark.parametrize("roles", [("soft", "sharp"), ("soft", "middle", "sharp"), ("pairs",)])
def test_paper_preset_trains_at_any_width(dicomnode, exams, tmp_path, roles):
    model = tmp_path / "paper.safetensors"
    options = ("--preset", "paper", "--width", 3, "--steps", 8, "--learning-rate", 0.01)
    assert (
        "undertrained" in dicomnode("train", *domains(exams, *roles), *SMALL, *options, "--out", model).output
    )
    assert read_model_info(model).header.provenance["kept_step"] > 0
    assert read_model_info(model).header.architecture["encoder"][-1] == [24, 48]
    losses = json.loads((report_folder(model) / "history.json").read_text())[-1]["losses"]
    assert all(value > 0 for value in losses.values())
    assert ("auto-encoder" in losses) == (roles != ("pairs",))
    assert convert_array(scan(0, "B30f"), SPACING_MM, source="B30f", beta=0.5, model=model).shape == (
        128,
        128,
    )


def test_training_on_real_pairs_improves_on_the_filter(ct, tmp_path):
    model = train(
        Recipe(pairs=ct / "train/philips-a0126", steps=120, batch=4, patch=64), tmp_path / "m", "cpu"
    )
    history = json.loads((report_folder(model.file) / "history.json").read_text())
    assert min(record["score"] for record in history) < 0.97 * history[0]["score"]


def test_two_processes_under_torchrun_train_one_model(exams, tmp_path):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    arguments = ["train", "--pairs", exams / "pairs", *SMALL, "--steps", 12, "--out", tmp_path / "two"]
    command = [
        sys.executable,
        *launch,
        "--master-port",
        free_port(),
        "--local-addr",
        "127.0.0.1",
        "-m",
        "dicomnode",
        *arguments,
    ]
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("Wrote"), done.stderr.count("Kept step")) == (1, 1)
    alone = train(Recipe(pairs=exams / "pairs", patch=48, batch=2, steps=12), tmp_path / "one", "cpu")
    two, one = (
        json.loads((report_folder(tmp_path / name) / "history.json").read_text()) for name in ("two", "one")
    )
    assert two[0]["score"] == pytest.approx(one[0]["score"])
    assert two[-1]["score"] != pytest.approx(one[-1]["score"])  # the second process brought its own patches
    assert read_model_info(tmp_path / "two").paths == alone.paths


def test_ranks_step_on_the_mean_gradient_and_skip_what_none_used(monkeypatch):
    weights = [torch.zeros(2, requires_grad=True) for _ in range(3)]
    weights[0].grad = torch.tensor([2.0, 4.0])
    other_rank = torch.tensor([1.0, 1, 0, 4, 0, 6, 8, 0, 0])  # which weights it used, then their gradients
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda total: total.add_(other_rank))
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    ranks._average_gradients(torch.optim.SGD(weights))
    assert [weight.grad is None or weight.grad.tolist() for weight in weights] == [[3, 2], [3, 4], True]


def test_killed_run_resumes_and_ends_with_the_same_weights(dicomnode, exams, tmp_path):
    arguments = ["train", *domains(exams), *SMALL, "--steps", 60, "--seed", 3, "--out"]
    model = tmp_path / "killed.safetensors"
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "dicomnode", *map(str, arguments), model],
            stderr=log,
            env=os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())},  # a run repeats on as many
        )
    try:
        wait_until(lambda: "step 10:" in (tmp_path / "log").read_text(), timeout=120)
    finally:
        process.kill()
        process.wait()
    assert not model.exists()
    assert "Resuming at step" in dicomnode(*arguments, model).output
    dicomnode(*arguments, tmp_path / "whole.safetensors")
    resumed, whole = load_file(model), load_file(tmp_path / "whole.safetensors")
    assert read_model_info(model).header.provenance["kept_step"] > 20
    assert all(torch.equal(resumed[name], whole[name]) for name in whole)


@pytest.mark.parametrize("damaged", [False, True])
def test_checkpoint_of_another_recipe_or_a_damaged_one_is_not_resumed(exams, tmp_path, damaged):
    def interrupt(share, news):
        if share > 0.5:
            raise KeyboardInterrupt

    recipe = Recipe(pairs=exams / "pairs", patch=48, steps=4)
    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "m", "cpu", Observer(advance=interrupt))
    if damaged:
        (report_folder(tmp_path / "m") / "model.checkpoint").write_bytes(b"cut short")
    said = []
    train(recipe.model_copy(update={"seed": int(not damaged)}), tmp_path / "m", "cpu", Observer(said.append))
    assert any("starting anew" in line for line in said)
    assert not any("Resuming" in line for line in said)


@pytest.mark.parametrize("roles", [("soft", "sharp"), ("pairs",)])
def test_diverged_run_says_so_and_writes_no_model(dicomnode, exams, tmp_path, roles):
    with pytest.raises(Diverged, match=r"diverged by step .* No model was written"):
        dicomnode(
            "train",
            *domains(exams, *roles),
            *SMALL,
            "--learning-rate",
            100,
            "--steps",
            30,
            "--out",
            tmp_path / "m",
        )
    assert not (tmp_path / "m").exists()


def test_fine_tuning_takes_the_parent_to_a_new_kernel(dicomnode, exams, tmp_path):
    model, shipped = tmp_path / "tuned.safetensors", read_model_info()
    dicomnode("train", *domains(exams), *SMALL, "--init", "shipped", "--steps", 0, "--out", model)
    header = read_model_info(model).header
    assert (header.paths[0].soft, header.provenance["parent_sha256"]) == ("siemens:B30f", shipped.hash)
    assert "CC BY" in header.provenance["parent_credit"]
    tuned, parent = load_file(model), load_file(shipped.file)
    (sibling,) = (index for index, path in enumerate(shipped.paths) if path.sharp == "siemens:B70f")
    assert torch.equal(tuned["unet.encoder.0.0.weight"], parent["unet.encoder.0.0.weight"])
    assert torch.equal(tuned["source_codes.seeds"][0], parent["source_codes.seeds"][sibling])
    assert error(model, "B70f", "B30f", "soft") < 0.3


def test_cross_validation_reports_each_fold_and_writes_one_model(dicomnode, exams, tmp_path):
    output = dicomnode(
        "train", *domains(exams, "pairs"), *SMALL, "--folds", 3, "--steps", 2, "--out", tmp_path / "m"
    ).output
    scores = read_model_info(tmp_path / "m").header.provenance["fold_scores"]
    assert len(set(scores)) == 3
    assert f"3-fold RMSE (HU): {np.mean(scores):.2f}" in output


def test_recipe_file_is_read_and_options_override_it(dicomnode, exams, tmp_path, monkeypatch):
    monkeypatch.setenv("EXAMS", str(exams))
    recipe = tmp_path / "recipe.yaml"
    recipe.write_bytes(b"\xef\xbb\xbfpairs: ${EXAMS}/pairs\r\nsteps: 500\r\npatch: 48\r\nseed: 7\r\n")
    dicomnode("train", "--recipe", recipe, "--steps", 1, "--out", tmp_path / "m")
    provenance = read_model_info(tmp_path / "m").header.provenance
    assert (provenance["steps"], provenance["recipe"]["seed"]) == (1, 7)
    recipe.write_text("pairs: here\nminuts: 3\n")
    with pytest.raises(DicomnodeError, match=r"recipe.yaml:2: .*minuts.*minutes"):
        dicomnode("train", "--recipe", recipe, "--out", tmp_path / "m")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--soft", "a"], "both soft and sharp"),
        (["--pairs", "a", "--soft", "b"], "not both"),
        (["--pairs", "a", "--minutes", "-1"], "--minutes -1.0: .*greater than 0"),
        (["--pairs", "a", "--init", "shipped", "--width", "8"], "keeps its shape"),
        (["--pairs", "${NOT_SET}/ct"], "environment variable NOT_SET"),
        (["--soft", "a", "--sharp", "b", "--middle-position", "0.3"], "middle kernel's images"),
        (["--pairs", "nowhere"], "nowhere does not exist"),
    ],
)
def test_wrong_options_are_named(dicomnode, tmp_path, options, complaint):
    with pytest.raises(DicomnodeError, match=complaint):
        dicomnode("train", *options, "--out", tmp_path / "m")


def test_budget_ends_at_whichever_limit_comes_first():
    assert Budget(seconds=100, steps=10).used(seconds=20, steps=5) == 0.5
    assert Budget(seconds=100, steps=10).used(seconds=100, steps=5) == 1
    assert Budget(seconds=None, steps=0).used(seconds=0, steps=0) == 1


@pytest.mark.parametrize(("soft", "sharp"), [("ge-e0001", "ge-e0003"), ("ge-e0003", "ge-e0001")])
def test_truly_unpaired_real_patients_convert_a_third(ct, tmp_path, soft, sharp):
    recipe = Recipe(soft=ct / "train" / soft / "STANDARD", sharp=ct / "train" / sharp / "LUNG", steps=2)
    to_soft, to_sharp = (
        one.result for one in evaluate(ct / "test/ge-e0005", train(recipe, tmp_path / "m", "cpu"))
    )
    assert to_soft.rmse <= 17
    assert to_sharp.rmse <= 35
    assert max(abs(to_soft.tissue_bias), abs(to_sharp.tissue_bias)) <= 4


def test_three_real_domains_change_evenly_with_beta(ct, tmp_path):
    one, other = ct / "train/philips-a0001", ct / "train/philips-a0126"
    recipe = Recipe(soft=[one / "B", other / "B"], middle=other / "YB", sharp=one / "L", steps=1)
    model = train(recipe, tmp_path / "m", "cpu").file
    for series in ("philips-a0001/L", "philips-a0001/B", "philips-a0126/YB"):
        image = load(ct, f"test/{series}", 4)[-1]
        hu, source = hounsfield(image).astype(np.float32), f"philips:{image.ConvolutionKernel}"

        def at(_, beta, hu=hu, source=source, spacing=image.PixelSpacing):
            own = read_model_info(model).paths[0].positions[source]
            return hu if beta == own else convert_array(hu, spacing, source=source, beta=beta, model=model)

        found = sweep([(hu, hu < -1500)], at)
        for values in (found.sharpness, found.noise):
            assert all(sharper > softer for sharper, softer in pairwise(values))
            assert evenness(values)[1] <= 0.25


def test_only_a_model_file_is_ever_replaced(exams, tmp_path):
    (tmp_path / "image.dcm").write_bytes(b"precious")
    for out in (tmp_path / "image.dcm", tmp_path):
        with pytest.raises(DicomnodeError, match="exists and is no model file"):
            train(Recipe(pairs=exams / "pairs", steps=0, patch=48), out, "cpu")
    assert (tmp_path / "image.dcm").read_bytes() == b"precious"
