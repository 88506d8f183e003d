import io
import re
import resource
import threading
import time

import numpy as np
import pytest
from helpers import assert_close
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jstl
from jstl import autoencoder, softmax
from jstl.monitor import Progress, TensorBoard, filter_image


def test_the_library_is_silent(digits, capfd):
    softmax.fit(*digits)
    assert capfd.readouterr() == ("", "")


def test_redirected_progress_is_plain_lines_on_stderr(digits, capsys, untimed_progress):
    result = softmax.fit(*digits, max_steps=25, callbacks=[Progress()])
    out, err = capsys.readouterr()
    assert out == ""
    assert re.fullmatch(
        r"classifier: step 1/25  loss [\d.]+\n"
        r"(classifier: step [12]1/25  loss [\d.]+  at most \d:\d\d:\d\d left\n){2}"
        rf"classifier: step 25/25  loss {float(result.loss):.6g}  max_steps\n",
        err,
    )


def test_slow_work_between_the_stages_is_named(digits, key):
    screen = io.StringIO()

    class Slow(jstl.encoders.Raw):
        name = "slow"

        def learn(self, key, pile):
            for _ in range(600):
                if "learning slow: " not in screen.getvalue():
                    time.sleep(0.05)
            return super().learn(key, pile)

    n_threads = threading.active_count()
    jstl.fit(key, *digits, features=Slow(), weight_decay=0.1, callbacks=[Progress(screen)])
    assert re.search(r"(?m)^learning slow: \d+ s$", screen.getvalue())
    assert threading.active_count() <= n_threads


def test_a_terminal_gets_a_bar_and_its_cursor_back_after_an_error(digits, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def fail(report):
        raise RuntimeError

    monkeypatch.setenv("TERM", "xterm")
    screen = Terminal()
    with pytest.raises(RuntimeError):
        softmax.fit(*digits, callbacks=[Progress(screen), fail])
    assert "─" * 10 in screen.getvalue()
    assert screen.getvalue().endswith("\x1b[?25h")


def test_tensorboard_reads_the_logs_back(digits, key, tmp_path):
    x, y = digits[0].reshape(-1, 8, 8), digits[1]
    options = {"unlabeled": x[300:1200], "validation": (x[1200:], y[1200:]), "n_hidden": 16}
    options["propagate"] = False  # so that the logged classifier is the final one
    model = jstl.fit(
        key, x[:300], y[:300], features="both", callbacks=[TensorBoard(tmp_path)], **options
    )
    logs = EventAccumulator(str(tmp_path), {"histograms": 0, "images": 0, "scalars": 0}).Reload()

    def last(tag):
        return logs.Scalars(tag)[-1].value

    for stage in ("autoencoder", "classifier"):
        curve = logs.Scalars(f"{stage}/loss")
        assert [event.step for event in curve] == list(range(1, model.stages[stage].steps + 1))
        assert_close(np.array([event.value for event in curve]), model.stages[stage].losses)
    accuracy = np.mean(jstl.predict(model, x[1200:]) == y[1200:])
    assert_close(last("classifier/validation_accuracy"), accuracy, rtol=1e-5)
    assert last("autoencoder/validation_loss") < logs.Scalars("warm-up/validation_loss")[0].value
    codes = jstl.transform(model, x[300:1200])[:, 64:]
    assert_close(last("autoencoder/mean_activation"), codes.mean(), rtol=1e-4)
    for tag, values in {
        "autoencoder/w1": model.encoder.w1,
        "classifier/b": model.classifier.b,
    }.items():
        histogram = logs.Histograms(tag)[-1].histogram_value
        assert (sum(histogram.bucket), histogram.max) == (values.size, values.max())
    picture = Image.open(io.BytesIO(logs.Images("autoencoder/filters")[-1].encoded_image_string))
    np.testing.assert_array_equal(picture, filter_image(model.encoder.w1))


def test_tensorboard_counts_dead_units(digits, key, tmp_path):
    start = autoencoder.init(key, 64, 16)
    start = autoencoder.Params(start.w1, start.b1.at[:5].set(-1e3), start.w2, start.b2)
    autoencoder.fit(key, digits[0], init=start, max_steps=1, callbacks=[TensorBoard(tmp_path)])
    assert EventAccumulator(str(tmp_path)).Reload().Scalars("autoencoder/dead_units")[-1].value == 5


def test_an_unwritable_log_folder_is_reported_at_once():
    with pytest.raises(OSError, match="cannot write"):
        TensorBoard(f"{__file__}/logs")


def test_filters_are_drawn_upright_around_mid_grey():
    weights = np.array([[2.0, 0, 0, 0, 0, -2], [0, 0, 0, 0, 0, 0]]).T
    pixels = np.asarray(filter_image(weights, (2, 3)))
    assert pixels.shape == (4, 9)
    assert pixels[1:3, 1:4].tolist() == [[255, 128, 128], [128, 128, 0]]
    assert (pixels[1:3, 5:8] == 128).all()
    assert filter_image(weights, (1, 2, 3)).mode == "RGB"
    assert filter_image(weights, (1, 3, 2), zoom=2).size == (30, 6)


def test_a_full_disk_ends_the_log_and_not_the_fit(digits, tmp_path):
    expected, limits = softmax.fit(*digits), resource.getrlimit(resource.RLIMIT_FSIZE)
    logger = TensorBoard(tmp_path)

    def log_to_a_small_disk(report):
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
        try:
            logger(report)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.warns(RuntimeWarning, match="stopped logging") as caught:
        result = softmax.fit(*digits, callbacks=[log_to_a_small_disk])
    logger.close()
    assert len(caught) == 1
    assert_close(result.params, expected.params)
