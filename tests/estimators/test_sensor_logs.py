import gc

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.datasets import load_iris, load_wine

import fewfire as ff
from fewfire.data import windows


def pump(n=1500, seed=0, freq="1min"):
    """Flow and pressure follow one load; the vibration is noise."""
    rng = np.random.default_rng(seed)
    load = lfilter([0.6], [1, -0.8], rng.normal(size=n))
    return pd.DataFrame(
        {
            "time": pd.date_range("2026-03-02", periods=n, freq=freq),
            "flow": 50 + 4 * load + rng.normal(0, 0.3, n),
            "pressure": 3 - 0.2 * load + rng.normal(0, 0.02, n),
            "vibration": rng.normal(1, 0.1, n),
        }
    )


def detector(**changes):
    usual = {"window": "auto", "novelty": True, "contamination": 0.01, "random_state": 0}
    return ff.AutoencoderDetector(**usual | changes)


@pytest.fixture(scope="module")
def model():
    return detector().fit(pump())


@pytest.mark.parametrize(
    ("sensor", "fault"),
    [
        ("vibration", lambda x: x + 0.2),
        ("vibration", lambda x: x * 0 + 1),
        ("vibration", lambda x: 1 + 4 * (x - 1)),
        ("flow|pressure", lambda x: 100 - x),
    ],
    ids=["shifted", "stuck", "noisy", "out of step"],
)
def test_a_fault_is_one_incident_of_the_right_sensor(model, sensor, fault):
    log, name = pump(seed=1), sensor.split("|")[0]
    log.loc[700:799, name] = fault(log.loc[700:799, name])
    flags, found = model.predict(log) < 0, model.intervals(log)
    assert flags[715:800].mean() > 0.7
    assert np.r_[flags[:700], flags[860:]].mean() < 0.02
    worst = found.loc[found.n_rows.idxmax()]
    assert log.time[695] <= worst.start <= log.time[715] < log.time[790] <= worst.end
    assert worst.sensors.split(", ")[0] in sensor
    assert worst.peak_score == pytest.approx(-model.score_samples(log)[695:860].min(), rel=1e-4)


def test_the_summaries_are_those_of_rolling_windows(model):
    log, size = model.model_.log(pump(300, seed=1)), model.window_
    r = pd.DataFrame(log.departures(np.arange(300)))
    level = r.rolling(size).mean()
    steps = r.diff().abs().rolling(size).mean() / log.windows.steps
    parts = level, r - level, level - r.rolling(4 * size).mean(), np.log(steps + windows.CALMEST)
    np.testing.assert_allclose(log.summaries(100, 300), np.hstack(parts)[100:], atol=1e-5)


def test_a_score_rests_only_on_earlier_rows_in_any_order_and_any_blocks(model, monkeypatch):
    log = pump(600, seed=1)
    log.loc[np.random.default_rng(0).random(600) < 0.2, "flow"] = np.nan
    scores, shuffled = model.score_samples(log), log.sample(frac=1, random_state=0)
    np.testing.assert_allclose(model.score_samples(log[:250]), scores[:250], rtol=1e-4)
    np.testing.assert_allclose(model.score_samples(shuffled), scores[shuffled.index], rtol=1e-4)
    np.testing.assert_allclose(model.explain(log).sum(1), -scores, rtol=1e-4)
    monkeypatch.setattr(windows, "BLOCK_VALUES", 1)
    np.testing.assert_allclose(model.score_samples(log), scores, rtol=1e-4)


def test_a_wild_cell_is_flagged_alone_and_gets_its_expected_value(model):
    log = pump(400, seed=1)
    truth, log.loc[200, "flow"] = log.flow[200], 1e9
    assert (model.predict(log)[200:260] < 0).tolist() == [True] + [False] * 59
    assert model.expected(log).flow[200] == pytest.approx(truth, abs=2)


def test_before_a_window_is_full_only_what_is_gross_counts(model):
    log = pump(5, seed=1)
    assert model.predict(log).tolist() == [1] * 5
    assert model.predict(log.assign(vibration=3.0)).tolist() == [-1] * 5


def test_scoring_leaves_no_block_for_the_garbage_collector(model):
    log = pump(100)
    model.explain(log)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    model.explain(log)
    gc.collect()
    gc.set_debug(0)
    left, gc.garbage[:] = list(gc.garbage), []
    assert not any(type(it).__name__ == "Tensor" for it in left)


def test_nothing_carries_over_a_pause(model):
    log = pump(400, seed=1)
    log.loc[:199, "vibration"] += 1
    log.loc[200:, "time"] += pd.Timedelta("1D")
    np.testing.assert_allclose(model.score_samples(log)[200:], model.score_samples(log[200:]), 1e-4)
    assert model.intervals(log).end[0] == log.time[199]


def test_a_daily_cycle_that_fails_to_happen_is_the_only_alarm_and_weekends_are_none():
    def office(seed):
        times = pd.date_range("2026-03-02", periods=28 * 48, freq="30min")
        is_open = (times.hour >= 9) & (times.hour < 18) & (times.day_of_week < 5)
        noise = np.random.default_rng(seed).normal(0, 2, len(times))
        return pd.DataFrame({"power": 20 + 60 * is_open + noise}, times)

    model, later = detector().fit(office(0)), office(1)
    later.loc["2026-03-18", "power"] = later.loc["2026-03-15", "power"].to_numpy()
    assert "time of day and the weekend" in model.timing_["Cycles"]
    assert model.intervals(later).start.tolist() == [pd.Timestamp("2026-03-18 09:00")]
    assert model.expected(later).power["2026-03-18 12:00"] == pytest.approx(80, abs=5)
    with pytest.raises(ff.FewfireError, match="need their times"):
        model.predict(later.reset_index(drop=True))


def test_columns_that_spell_out_the_calendar_are_no_sensors_unless_asked():
    log = pump(freq="h")
    spelt = log.assign(
        Month=log.time.dt.month, hour=log.time.dt.hour, weekday=log.time.dt.day_name()
    )
    model = detector().fit(spelt)
    assert model.timing_["Calendar"] == "Month, hour, weekday, not learnt from"
    np.testing.assert_allclose(model.score_samples(spelt), detector().fit(log).score_samples(log))
    asked = detector(autoencoder=ff.Autoencoder(numeric=["hour"])).fit(spelt)
    assert asked.timing_["Calendar"].startswith("Month, weekday,")


@pytest.mark.parametrize("window", ["auto", None])
def test_settings_that_are_changed_one_after_another_do_not_blind_it(window):
    log = pump()
    for number, start in enumerate([750, 1050, 1350]):
        log[f"setting {number}"] = 1.0 + (log.index >= start)
    model = detector(window=window).fit(log)
    log.loc[200:210, "vibration"] = 50
    assert (model.predict(log)[202:210] == -1).all()


def test_a_heart_rate_is_no_hour():
    log = pump().rename(columns={"flow": "HR"}).round({"HR": 0})
    assert "Calendar" not in detector().fit(log).timing_


def test_a_row_every_few_hours_shows_the_daily_cycle():
    log = pump(300, freq="3h")
    log["vibration"] += log.time.dt.hour > 10
    assert detector().fit(log).timing_["Cycles"] == "vibration, by the time of day"


def test_a_clean_log_s_detector_is_saved_and_applied_by_the_command(cli):
    pump().to_csv("healthy.csv", index=False)
    cli("outliers healthy.csv -o first.csv --window auto --novelty --save pump.safetensors")
    cli("outliers healthy.csv -o second.csv --model pump.safetensors")
    pd.testing.assert_frame_equal(pd.read_csv("first.csv"), pd.read_csv("second.csv"))


def test_monthly_rows_have_no_weekdays():
    rows = np.arange(120)[:, None] + np.random.default_rng(0).normal(0, 0.1, (120, 3))
    log = pd.DataFrame(rows, pd.date_range("2010-01-01", periods=120, freq="MS"))
    assert "Cycles" not in detector().fit(log).timing_


def test_a_daily_cycle_is_found_under_seasons_that_dwarf_it():
    rng, hours = np.random.default_rng(0), np.arange(24 * 200)
    season, cycle = -10 * np.cos(hours / 8760 * 2 * np.pi), 2 * np.sin(hours / 24 * 2 * np.pi)
    times = pd.date_range("2026-01-01", periods=len(hours), freq="h")
    log = pd.DataFrame({"air": cycle, "soil": 0}, times).add(season, axis=0)
    model = detector().fit(log + rng.normal(0, 0.2, log.shape))
    assert model.timing_["Cycles"] == "air, by the time of day"
    log.loc["2026-04-01", "air"] = log.loc["2026-04-01", "soil"]
    found = model.intervals(log + rng.normal(0, 0.2, log.shape))
    assert [str(it.date()) for it in found.start] == ["2026-04-01"]


@pytest.mark.parametrize("novelty", [True, False])
@pytest.mark.parametrize("window", ["auto", None])
def test_drift_is_named_and_raises_no_alarms_but_a_fault_does(window, novelty):
    log = pump(3000)
    log["heat"] = np.linspace(60, 80, 3000) + np.random.default_rng(1).normal(0, 0.1, 3000)
    model, later = detector(window=window, novelty=novelty).fit(log[:1500]), log[1500:].copy()
    assert model.drifting_ == ["heat"]
    assert np.mean(model.predict(later) < 0) < 0.04
    blind = detector(window=None, time=None).fit(log[:1500])
    assert np.mean(blind.predict(later) < 0) > 0.5
    later.loc[2000:2099, "vibration"] += 0.8
    assert np.mean(model.predict(later)[505:600] < 0) > 0.9


def test_a_fault_in_the_training_log_is_found_and_not_taken_for_drift():
    log = pump()
    log.loc[1100:1259, "vibration"] += 0.6
    model = ff.AutoencoderDetector(window="auto", random_state=0).fit(log)
    assert np.mean(model.predict(log)[1105:1260] < 0) > 0.9
    assert model.drifting_ == []


@pytest.mark.parametrize("X", [load_iris().data, load_wine().data, np.sort(pump().flow)[:, None]])
def test_a_sorted_table_is_no_log(X):
    assert detector(window=None).fit(X).timing_ == {}


def test_a_table_of_places_sorted_by_town_is_no_log():
    towns = np.repeat(np.arange(20), 30)
    places = np.random.default_rng(0).normal(size=(600, 2)).cumsum(0)
    table = pd.DataFrame(places, columns=["north", "east"]).assign(town=[f"t{it}" for it in towns])
    assert detector(window=None).fit(table).timing_ == {}


def test_machines_in_one_file_are_kept_apart(tmp_path):
    def plant(seed):
        small, large = pump(600, seed), pump(600, seed + 1)
        large[["flow", "vibration"]] *= 3
        both = pd.concat([small.assign(unit="a"), large.assign(unit="b")])
        return both.sort_values("time", kind="stable", ignore_index=True)

    detector().fit(plant(0)).save(tmp_path / "m")
    model, later = ff.load(tmp_path / "m"), plant(2)
    assert model.timing_["Machines"] == "by unit"
    is_a = (later.unit == "a").to_numpy()
    later.loc[is_a & (later.index // 200 == 3), "vibration"] = 3.0
    scores, found = model.score_samples(later), model.intervals(later)
    np.testing.assert_allclose(model.score_samples(later[~is_a]), scores[~is_a], rtol=1e-4)
    assert found.loc[found.peak_score.idxmax(), ["group", "sensors"]].tolist() == ["a", "vibration"]
    with pytest.warns(ff.FewfireWarning, match="not seen c"):
        model.predict(later[is_a].assign(unit="c"))


@pytest.mark.parametrize(
    "spelt",
    [
        lambda t: {"when": t.dt.strftime("%d/%m/%Y %H:%M")},
        lambda t: {"when": t.dt.strftime("%m/%d/%Y %I:%M %p")},
        lambda t: {"when": t.dt.strftime("%Y-%m-%dT%H:%M:%S+02:00")},
        lambda t: {"when": t.dt.strftime("%Y-%m-%d %I:%M:%S %p")},
        lambda t: {"when": t.dt.strftime("%Y-%m-%d %H:%M:%S UTC")},
        lambda t: {"when": t.dt.tz_localize("Asia/Tokyo")},
        lambda t: {"day": t.dt.strftime("%d.%m.%Y"), "hour": t.dt.strftime("%H.%M.%S")},
        lambda t: {"time": (t - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")},
        lambda t: {it: getattr(t.dt, it) for it in ("hour", "day", "month", "year")},
        lambda t: {"date": t.dt.strftime("%Y-%m-%d"), "hr": t.dt.hour},
        lambda t: {"timestamp": t.astype("M8[ms]").astype("int64")},
    ],
)
def test_times_are_read_however_they_are_spelt(spelt):
    log = pump(200, freq="1h")
    log.loc[150, "flow"] = 500
    given = log.drop(columns="time").assign(**spelt(log.time))
    found = detector(novelty=False).fit(given).intervals(given)
    worst = found.loc[found.peak_score.idxmax()]
    assert isinstance(worst.start, pd.Timestamp)
    assert worst.start <= log.time[150] <= worst.end < log.time[199]


@pytest.mark.parametrize("form", ["%Y-%m-%dT", "%d/%m/%Y ", None])
def test_the_hour_24_is_the_end_of_its_day(form):
    log = pump(200, freq="1h")
    began = log.time - pd.Timedelta("1h")
    ends = (began.dt.hour + 1).map("{:02}:00".format)
    spelt = log.assign(time=began.dt.strftime(form) + ends if form else ends)
    spelt = spelt if form else spelt.assign(date=began.dt.strftime("%Y-%m-%d"))
    line = detector().fit(spelt).as_model().findings(spelt).line
    np.testing.assert_array_equal(line.times, log.time.astype("M8[s]").astype(int))


def test_the_format_of_days_is_shown_and_a_duration_is_no_time_of_day():
    log = pump(100, freq="1D").assign(lasted=pd.to_timedelta(np.arange(100) % 7, "h"))
    log["time"] = log.time.dt.strftime("%d/%m/%Y")
    assert detector().fit(log).timing_["Time"] == "time (%d/%m/%Y)"


def test_faulty_times_are_named():
    log = pump(200).astype({"time": str})
    log.loc[[5, 50], "time"] = [log.time[4], None]
    with pytest.warns(
        ff.FewfireWarning, match="1 of the rows have no time, the first being row 51"
    ):
        said = detector().fit(log).timing_
    assert "1 row at the time of the row before; 1 row without a time" in said["Time"]
    log.loc[50, "time"] = "noon"
    with pytest.raises(ff.FewfireError, match="row 51 has 'noon'"):
        detector().fit(log)


def test_the_window_follows_the_sensors_memory_or_period():
    noise = np.random.default_rng(0).normal(size=(50_000, 2))
    sizes = [detector().fit(lfilter([1], [1, -a], noise, 0)).window_ for a in (0, 0.9975)]
    assert sizes[0] == 12
    assert 15 < sizes[1] < 40


@pytest.mark.parametrize(("stuck", "share"), [(20, 0.9), (50, 0.5)])
def test_a_machine_that_stops_switching_is_found(stuck, share):
    noise = np.random.default_rng(0).normal(size=6000)
    times = pd.date_range("2026-03-02", periods=6000, freq="15min")
    log = pd.DataFrame({"load": 20 + 60 * (np.arange(6000) // 37 % 2) + noise}, times)
    model, later = detector().fit(log[:3000]), log[3000:].copy()
    assert (model.window_, "Cycles" in model.timing_) == (74, False)
    later.iloc[1000:1400, 0] = stuck + noise[:400]
    flags = model.predict(later) < 0
    assert flags[1080:1400].mean() > share
    assert flags[:1000].sum() < model.window_


def test_a_stuck_sensor_is_found_among_white_noise():
    X = np.random.default_rng(0).normal(size=(4000, 3))
    X[3000:3200, 1] = X[3000, 1]
    assert np.mean(detector().fit(X[:2000]).predict(X)[3015:3200] < 0) > 0.9


def test_a_state_that_its_sensor_contradicts_is_found_and_a_missing_one_is_no_alarm(tmp_path):
    rng = np.random.default_rng(0)
    is_on = np.repeat(rng.integers(2, size=60), 50)
    log = pump(3000).assign(mode=np.where(is_on, "run", "idle"))
    log["vibration"] += 3 * is_on
    detector().fit(log[:2000]).save(tmp_path / "m")
    log.loc[2500:2549, "mode"] = np.where(is_on[2500:2550], "idle", "run")
    log.loc[2100:2199, "mode"] = None
    flags = ff.load(tmp_path / "m").predict(log) < 0
    assert flags[2500:2550].all()
    assert flags[2000:2500].mean() < 0.03


def test_a_retired_sensor_does_not_use_up_the_alarms():
    log = pump(3000)
    log.loc[300:, "vibration"] = np.nan
    assert np.mean(detector(novelty=False, contamination=0.05).fit_predict(log)[:300] < 0) < 0.2


def test_a_trend_does_not_hide_a_typing_error():
    log = pump().assign(heat=np.linspace(18, 35, 1500) + np.sin(np.arange(1500)))
    log.loc[700, "heat"] = 120
    assert ff.AutoencoderDetector(random_state=0).fit(log).score_samples(log).argmin() == 700


def test_machines_that_log_in_turn_are_told_apart_and_a_random_label_is_none():
    log = pump(900)
    turns, labels = list("abc") * 300, np.random.default_rng(0).choice(list("abc"), 900)
    assert detector().fit(log.assign(unit=turns)).timing_["Machines"] == "by unit"
    assert "Machines" not in detector().fit(log.assign(unit=labels)).timing_


def test_the_same_instants_in_another_zone_score_the_same():
    times = pd.date_range("2026-03-02", periods=240, freq="h", tz="Europe/Berlin")
    noise = np.random.default_rng(0).normal(size=240)
    log = pd.DataFrame({"power": 30 * (times.hour >= 9) + noise}, times)
    model = detector().fit(log)
    np.testing.assert_array_equal(*map(model.score_samples, (log, log.tz_convert("UTC"))))


def test_what_cannot_be_done_is_refused(model, tmp_path):
    with pytest.raises(ff.FewfireError, match="needs 500 rows"):
        detector(window=100).fit(pump(300))
    with pytest.raises(ff.FewfireError, match="group names the column 'unit'"):
        detector(group="unit").fit(pump(300))
    for kind in "onnx", "mat":
        with pytest.raises(ff.FewfireError, match="windows"):
            ff.export(model, tmp_path / f"m.{kind}", kind)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_the_command_lists_incidents_and_keeps_the_rows_order(cli, suffix):
    log = pump(800)
    log.loc[600:629, "vibration"] += 1
    log = log[::-1].set_index("time")
    getattr(log, f"to_{suffix.replace('xlsx', 'excel')}")(name := f"log.{suffix}")
    out = cli(f"outliers {name} -o a.csv --window auto --save m --intervals i.csv --random-state 0")
    assert "out of order" in out
    assert "1 incident:" in out
    assert "  2026-03-02 10:0" in out
    cli(f"outliers {name} -o b.csv --model m")
    first, second, listed = (pd.read_csv(f"{it}.csv") for it in "abi")
    pd.testing.assert_frame_equal(first, second)
    assert first.outlier[170:195].all()
    assert set(first.outlier_columns[170:195]) == {"vibration"}
    assert listed.sensors[listed.peak_score.idxmax()] == "vibration"
    assert "own" in cli(f"outliers {name} -o a.csv --intervals a.csv", status=2)


def test_the_timeline_shades_each_incident(model):
    log = pump(seed=1)
    log.loc[700:799, "vibration"] += 1
    ax = ff.plot.timeline(model, log)
    assert len(ax.patches) == len(model.intervals(log))
    assert "vibration" in [it.get_text() for it in ax.texts]
    np.testing.assert_allclose(ax.lines[0].get_ydata()[12:], -model.score_samples(log)[12:], 1e-4)
