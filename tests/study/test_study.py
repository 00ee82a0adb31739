import pytest

from ablations.presets import preset
from ad2a.errors import InputError
from ad2a.models.variants import VARIANTS
from ad2a.study import Study
from ad2a.study_file import load_study
from ad2a.study_tables import PRUNERS
from ad2a.study_values import Range
from search.choosing import pruning

LEAST = 'manifest = "m.csv"\ntasks = ["AD vs CN"]\ntransfers = ["A -> B"]\n'


@pytest.fixture
def load(tmp_path):
    def read(text, *overrides, encoding="utf-8", preset=None):
        (tmp_path / "study.toml").write_text(text, encoding=encoding, newline="")
        return load_study(tmp_path / "study.toml", overrides, preset)

    return read


def test_the_defaults_and_that_paths_are_relative_to_the_file(load, tmp_path):
    study = load(LEAST)
    assert study.manifest == (tmp_path / "m.csv",)
    assert (study.train.epochs, study.train.pretrain_epochs, study.train.batch_size) == (100, 30, 8)
    assert (
        study.values(VARIANTS["AD2A"]).items() >= {"alpha": 0.5, "beta": 0.1, "learning_rate": 2e-3}.items()
    )
    assert set(pruning.PRUNERS) == set(PRUNERS)


def test_ordinary_spellings_give_the_same_study(load):
    typed = 'manifest = "m.csv"\r\ntasks = " AD  VS. CN"\r\ntransfers = "A→B"\r\n'
    typed += 'variants = ["adn", "ADN-T", "AD²A-S", "AD²A"]\r\n'
    assert load(typed, encoding="utf-8-sig") == load(LEAST)


def test_windows_paths_and_a_name_with_a_tilde(load, tmp_path):
    study = load(LEAST + "features = 'data\\f.csv'\nstore = '~old store'")
    assert (study.features, study.store) == (tmp_path / "data/f.csv", tmp_path / "~old store")


@pytest.mark.parametrize("table", ["[[settings]]", "[settings]"])
def test_set_replaces_the_task_of_an_entry_with_one_transfer(load, table):
    text = f'manifest = "m.csv"\n{table}\ntask = "a vs b"\ntransfers = "A -> B"'
    assert load(text, "tasks=AD vs CN") == load(LEAST)


def test_written_keys_override_a_variants_defaults_even_after_a_round_trip(load):
    study = Study.model_validate_json(load(LEAST + "[train]\nlearning_rate = 1e-4\n").model_dump_json())
    train = study.training(VARIANTS["ResNet22-3D"])
    assert (train.learning_rate, train.epochs, train.batch_size) == (1e-4, 36, 4)


def test_set_takes_toml_or_what_a_shell_leaves_of_it(load):
    study = load(
        LEAST,
        "train.epochs=10",
        "variants=[ADN, AD2A]",
        "search.alpha={low=0.1, high=1}",
        "tasks=MCI vs CN",
        "names.ADNI-1=x",
    )
    assert (study.train.epochs, study.train.pretrain_epochs) == (10, 3)
    assert (study.variants, study.tasks, study.names) == (("ADN", "AD2A"), ("MCI vs CN",), {"ADNI-1": "x"})
    assert study.space(VARIANTS["AD2A"])["alpha"] == Range(low=0.1, high=1.0)


def test_settings_replace_the_product(load):
    entry = '[[settings]]\ntask = "{}"\ntransfers = {}\n'
    study = load(
        'manifest = "m"\nfolds = 2\n'
        + entry.format("a vs b", '["A+B->C", "pooled"]')
        + entry.format("c vs d", '["A->C"]')
    )
    assert [(s.task, s.transfer, s.fold) for s in study.all_settings()] == [
        ("a vs b", "A + B -> C", 0),
        ("a vs b", "pooled", 0),
        ("a vs b", "pooled", 1),
        ("c vs d", "A -> C", 0),
    ]


def test_a_preset_takes_the_users_names_and_yields_to_set(load):
    text = 'manifest = "m"\n[names]\nADNI-1 = "old site"\nAD = "Dementia"\n'
    study = load(text, "variants=[AD2A]", preset=preset("table4"))
    assert str(study.all_settings()[3]) == "Dementia vs MCI, old site + ADNI-2 -> ADNI-3, patient"
    assert study.variants == ("AD2A",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sedes = [1]", "unknown key 'sedes'. Did you mean 'seeds'?"),
        ("[train]\nepoch = 3", "unknown key 'train.epoch'. Did you mean 'epochs'?"),
        ("epochs = 3", "unknown key 'epochs'. It belongs under [train]."),
        ("[search]\nseeds = [1]", "It belongs at the top"),
        ("[search]\nalpha = {low = 0.1, hihg = 1}", "Did you mean 'high'?"),
        ("[search]\nalpha = {low = 0, high = 1, log = true}", "search.alpha: a log range cannot start at 0"),
        ("[search]\nalpha = [-1]", "search.alpha: should be greater than or equal to 0, but got -1"),
        ("[search]\nbeta = nan", "search.beta: should be a finite number"),
        ('[search]\npruner = "halfing"', "Did you mean 'halving'?"),
        ('[search]\nselect = "target_auc"', "search.select: 'target_auc' is not known"),
        ('[search]\nselect = "target_val_auc"', "needs target.labelled"),
        ('variants = ["AD3A"]', "unknown variant 'AD3A'. Did you mean 'AD2A'?"),
        ('variants = ["TCA"]', "ROI baselines need features"),
        ("seeds = 3", "seeds: should be a list"),
        ("seeds = []", "seeds:"),
        ("[train]\nepochs = 5\npretrain_epochs = 5", "must be more than the pretrain_epochs"),
        ("[train]\nepochs = true", "train.epochs: should be a valid integer"),
        ("[train]\nlearning_rate = 0,001", "Decimals take a point"),
        ("```\n", "Remove the lines of ```"),
        ("folds =\u00a05", "'folds =\\xa05'\nIt has a no-break or invisible space"),
        ("visits = “all”", "straight quotes"),
        ("visits = all  # it’s the default", "Text goes in quotes"),
        ("folds: 5", "with an equals sign"),
        ("seeds = [0, 1\n", "'seeds = [0, 1'\nText goes in quotes, brackets must be closed"),
        ("[model]\ncrop = False", "small letters"),
        ('folds = "5"', "folds: a number goes without quotes"),
        (r'store = "D:\scratch"', "forward slashes"),
        (r'store = "data\new\tmp"', "a backslash in store"),
        ('store = ""', "store is empty"),
        ("train = 3", "train: should be a valid dictionary"),
    ],
)
def test_a_mistake_names_the_key_and_the_mend(load, text, message):
    with pytest.raises(InputError) as raised:
        load(LEAST + text)
    assert message in str(raised.value) and "study.toml" in str(raised.value)
    assert len(str(raised.value).splitlines()) <= 3


def test_all_mistakes_are_listed_at_once(load):
    with pytest.raises(InputError) as raised:
        load('tasks = ["AD"]\ntransfers = ["A -> A"]\nfolds = 0')
    assert [line.split()[0] for line in str(raised.value).splitlines()[1:]] == [
        "manifest",
        "tasks:",
        "transfers:",
        "folds:",
    ]


@pytest.mark.parametrize("name", ["back\\slash", "line\nend"])
def test_the_folder_of_a_study_may_have_any_name(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "study.toml").write_text(LEAST + 'store = "not/yet"')
    study = load_study(tmp_path / name / "study.toml")
    assert (study.manifest, study.store) == ((tmp_path / name / "m.csv",), tmp_path / name / "not/yet")
