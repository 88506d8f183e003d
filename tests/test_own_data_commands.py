import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, assert_identical
from PIL import Image
from sklearn.datasets import load_wine

import jstl
from jstl.pipeline import fitting

SMALL = "--n-hidden", 8, "--quiet"


@pytest.fixture
def wine(run):
    frame, y = load_wine(return_X_y=True, as_frame=True)
    frame = frame.assign(
        label=np.array(["007", "=1+1", "-5"])[y], id=[f"w{n}" for n in frame.index]
    )
    frame.loc[3, "ash"] = np.nan
    frame.assign(label=frame.label.where(frame.index % 2 == 0, "?")).to_csv("train.csv")
    frame[1::2].iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",", index=False)
    return frame


@pytest.fixture
def trained(run, wine):
    code, out, _ = run("train", "train.csv", "--out", "model", *SMALL)
    assert code == 0
    return out


def test_train_says_what_it_read_and_how_good_it_is(trained):
    for part in (
        "178 rows of 13 columns",
        "1 empty cells",
        "-5: 24, 007: 30, =1+1: 35",
        "89 are unlabeled",
        "cross-validated accuracy 9",
        "chosen",
        "raw inputs score 9",
    ):
        assert part in trained
    assert not Path("model.checkpoint").exists()


def test_predict_keeps_order_ids_and_spelling_and_escapes_formulas(run, trained, wine):
    _, out, _ = run("predict", "model", "new.csv")
    table = pd.read_csv(io.StringIO(out), dtype=str)
    assert list(table) == ["id", "label", "probability", "unfamiliar"]
    assert table.id.tolist() == wine.id[1::2].tolist()
    assert set(table.label) == {"007", "'=1+1", "-5"}
    assert np.mean(table.label.str.lstrip("'") == wine.label[1::2].to_numpy()) > 0.92
    expected = jstl.predict_proba(jstl.load("model"), wine[1::2]).max(axis=1)
    assert_close(table.probability.to_numpy(float), expected, atol=1e-6)
    run("predict", "model", "new.csv", "--out", "out.csv")
    assert Path("out.csv").read_text() == out


def test_evaluate(run, trained):
    figures = json.loads(run("evaluate", "model", "new.csv", "--json")[1])
    assert figures["interval"][0] < figures["accuracy"] == np.trace(figures["confusion"]) / 89
    out = run("evaluate", "model", "new.csv")[1]
    assert f"accuracy {figures['accuracy']:.2%} on 89 rows" in out
    assert out.splitlines()[-1].split() == ["=1+1", *map(str, figures["confusion"][-1])]


def test_evaluate_says_when_it_is_given_the_training_rows(run, trained):
    assert "about 100% of these rows" in run("evaluate", "model", "train.csv")[2]
    assert "trained on" not in run("evaluate", "model", "new.csv")[2]


def test_a_column_in_another_unit_is_named_and_can_be_let_through(run, trained, wine):
    wine.assign(magnesium=wine.magnesium / 1000).to_csv("grams.csv")
    assert "'magnesium' are far smaller" in run("predict", "model", "grams.csv")[0]
    assert run("predict", "model", "grams.csv", "--no-unit-check")[0] == 0
    command = "train", "train.csv", "--unlabeled", "grams.csv", "--out", "m", "--features", "raw"
    assert "'magnesium' are far" in run(*command)[0]
    assert run(*command, "--no-unit-check")[0] == 0


def test_class_weights_and_several_files_of_labels(run, wine):
    wine.drop(columns="label").to_csv("x.csv", index=False)
    for name, rows in {"a.csv": wine[:40], "b.csv": wine[100:149]}.items():
        rows[["id", "label"]].to_csv(name)
    command = "train x.csv --labels a.csv --labels b.csv --out m --features raw --weight-decay auto"
    out = run(*command.split(), "--class-weight", "=1+1=2,-5=0.5")[1]
    assert "joined b.csv on the column 'id'" in out
    assert "-5: 19, 007: 40, =1+1: 30" in out
    assert jstl.load("m").settings["class_weight"] == (0.5, 1, 2)


def test_a_labels_escape_codes_reach_a_file_but_no_terminal(run, wine, monkeypatch):
    wine.assign(label=np.where(wine.index < 30, "\x1b[2Jx", "y")).to_csv("t.csv")
    said = run("train", "t.csv", "--out", "model", "--features", "raw")
    said += run("evaluate", "model", "t.csv") + run("evaluate", "model", "t.csv", "--json")
    said += run("inspect", "model") + run(
        "train", "t.csv", "--out", "m", "--class-weight", "\x1b=1"
    )
    run("predict", "model", "t.csv", "--out", "out.csv")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    said += run("predict", "model", "t.csv")
    assert "\x1b" not in "".join(map(str, said))
    assert "\\x1b[2Jx," in said[-2]
    assert "\x1b[2Jx," in Path("out.csv").read_text()


@pytest.mark.parametrize("rival", ["jstl", "another program"])
def test_of_two_runs_with_one_output_the_second_to_write_fails(run, wine, monkeypatch, rival):
    command, real_fit, said = ("train", "train.csv", "--out", "model"), fitting.fit, []

    def fit_beside_a_rival(*arguments, **options):
        if rival == "jstl":
            said.append(run(*command, "--force")[0])
        else:
            Path("model").write_text("theirs")
        return real_fit(*arguments, **options)

    monkeypatch.setattr(fitting, "fit", fit_beside_a_rival)
    code = run(*command, "--features", "raw")[0]
    if rival == "jstl":
        assert (code, said) == (0, ["jstl: another run is writing model; choose another --out"])
    else:
        assert (code, Path("model").read_text()) == (
            "jstl: model exists; pass --force to overwrite it",
            "theirs",
        )
    assert not list(Path().glob(".jstl*"))


def test_encode(run, trained, wine):
    for name in ("codes.npy", "codes.csv"):
        assert run("encode", "model", "new.csv", "--out", name)[0] == 0
    assert_close(np.load("codes.npy"), jstl.encode(jstl.load("model"), wine[1::2]))
    assert_close(
        pd.read_csv("codes.csv", index_col="id").to_numpy(), np.load("codes.npy"), rtol=1e-6
    )


def test_inspect(run, trained):
    _, out, _ = run("inspect", "model", "--data", "new.csv", "--out", "pictures")
    assert f"variance explained  {jstl.load('model').health['variance_explained']:.1%}" in out
    assert "n_hidden            8" in out
    pictures = {
        path.name: np.asarray(Image.open(path).copy()).std()
        for path in Path("pictures").glob("*.png")
    }
    assert set(pictures) == {
        f"model-{name}.png" for name in ("filters", "losses", "reconstructions")
    }
    assert min(pictures.values()) > 5


def test_one_encoder_serves_another_task(run, wine):
    wine.drop(columns="label").to_parquet("pile.parquet")
    assert "wrote the encoder" in run("train", "pile.parquet", "--out", "encoder", *SMALL)[1]
    assert "only an encoder" in run("predict", "encoder", "new.csv")[0]
    assert (
        run("train", "new.csv", "--encoder", "encoder", "--out", "model", "--patience", 9)[0] == 0
    )
    assert_identical(jstl.load("model").encoder, jstl.load("encoder").encoder)
    assert json.loads(run("evaluate", "model", "train.csv", "--json")[1])["accuracy"] > 0.9


def test_an_interrupted_train_resumes_by_itself(run, trained, monkeypatch):
    def interrupt(self, report):
        if report.step == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(jstl.monitor.Progress, "__call__", interrupt)
        assert run("train", "train.csv", "--out", "again", "--n-hidden", 8)[0] == 130
    progress = run("train", "train.csv", "--out", "again", "--n-hidden", 8)[2]
    assert re.findall(r"\w+: step \d+", progress)[0] == "autoencoder: step 5"
    assert_identical(jstl.load("again"), jstl.load("model"))


def test_image_folders(run, digits):
    for n, (row, label) in enumerate(zip(digits[0][:400], digits[1][:400], strict=True)):
        path = Path(f"labeled/{label}" if n < 150 else "pile", f"{n:03}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * row).reshape(8, 8)).resize((8 + n % 2 * 8, 16)).save(path)
    options = "--size", 8, "--patch-hidden", 16, "--copies", 0, *SMALL
    assert run("train", "labeled", "--unlabeled", "pile", "--out", "model", *options)[0] == 0
    table = pd.read_csv(io.StringIO(run("predict", "model", "pile")[1]))
    assert table.file[0] == "150.png"
    assert np.mean(table.label == digits[1][150:400]) > 0.8
    assert "is an input" in run("predict", "model", "pile", "--out", "pile/150.png", "--force")[0]
    assert "model-reconstructions.png" in run("inspect", "model", "--data", "pile")[1]


def test_a_flat_table_of_pixels_gets_patches(run, images):
    table = pd.DataFrame(images[0][:400, 1:7].reshape(400, -1)).add_prefix("pixel")
    table.assign(label=images[1][:400]).to_csv("pixels.csv", index=False)
    options = "--image-shape", "8x6", "--features", "patches", "--patch-hidden", 16, "--copies", 0
    assert "cross-validated" in run("train", "pixels.csv", "--out", "model", *options)[1]
    assert jstl.load("model").patches.image_shape == (6, 8)
    table.iloc[:, ::-1].to_csv("reversed.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run("predict", "model", "reversed.csv")[1]))
    assert np.mean(predicted.label == images[1][:400]) > 0.9
    assert "144 codes" in run("encode", "model", "pixels.csv", "--out", "codes.npy")[1]
    assert "model-filters.png" in run("inspect", "model")[1]


@pytest.mark.parametrize("where", ["table", "labels file"])
@pytest.mark.parametrize("features", ["auto", "raw"])
def test_rows_of_one_group_never_validate_each_other(run, rng, where, features):
    """Each patient's rows are near copies, and the label is noise."""
    patient = np.arange(120) // 6
    table = pd.DataFrame(rng.normal(size=(20, 30))[patient] + 0.01 * rng.normal(size=(120, 30)))
    extra = pd.DataFrame({"label": patient % 2, "patient": patient})
    extra.to_csv("labels.csv", index=False)
    table.add_prefix("c").join(extra if where == "table" else []).to_csv("x.csv", index=False)
    command = "train", "x.csv", "--features", features, "--out", "model", "--force"
    command += () if features == "raw" else tuple(SMALL)
    command += () if where == "table" else ("--labels", "labels.csv")

    def estimate(*more):
        return float(run(*command, *more)[1].split("validated accuracy ")[1].split("%")[0])

    assert estimate(*["--ignore", "patient"] * (where == "table")) > 95
    assert estimate("--group", "patient") < 80
    assert jstl.load("model").input_shape == (30,)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train train.csv --out model", "model exists; pass --force"),
        ("train train.csv --out train.csv --force", "is an input"),
        ("predict model new.csv --out model --force", "is an input"),
        ("encode model new.csv --out train.csv", "--force"),
        ("encode model new.csv --out codes.txt", ".npy or .csv"),
        ("train absent.csv --out m", "absent.csv: no such file"),
        (
            "train new.csv --out m --label-column alcohol --ignore label",
            "'alcohol' look continuous",
        ),
        (
            "train new.csv --out m --label-column proline --ignore label",
            "'proline' look continuous",
        ),
        (
            "train new.csv --out m --column-types label=number --label-column ash",
            "column 'label' holds",
        ),
        (
            "train new.csv --out m --encoder model --n-hidden 3",
            "has n_hidden=8, and is used as it is",
        ),
        ("train new.csv --out m --n-hidden 3,,4", "--n-hidden must be like"),
        ("train new.csv --out m --image-shape 4x4", "has 16 values"),
        ("train new.csv --out m --features patches", "need images"),
        ("train new.csv --out m --group vineyard", "no column 'vineyard'"),
        ("train new.csv --out m --num-processes 2 --process-id 2", "must be less than"),
        ("train new.csv --out m --class-weight 9=2", "'9', which is not a class"),
        ("train new.csv --out m --weight-decay much", "1e-4 or auto"),
        ("train new.csv --out m --size big", "--size must be"),
        ("train new.csv --out m --sparsity 2", "sparsity must lie"),
        ("predict new.csv model", "new.csv is not a jstl file"),
        ("predict absent new.csv", "absent: No such file"),
        ("evaluate model new.csv --label-column kind", "no column named 'kind'"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(run, trained, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    said = run(*command.split())[0]
    assert message in said
    assert "\n" not in said
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
