"""Values arrive as they were sent, or are refused with the name of the part that would not."""

import enum
import json
import sys
import threading
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, SecretStr, field_serializer
from typing_extensions import TypedDict

from dueline import InvalidArgumentError, Job, JobBuilder, NewRun, Worker, task
from dueline._values.parts import fields_of
from dueline._worker.workflow import values
from dueline.testing import call_handler
from tests.sdk.statuses import WAIT_S

if TYPE_CHECKING:
    from fractions import Fraction

PARIS = ZoneInfo("Europe/Paris")
# The clocks go back that night, and this is the second time that they read 02:30.
TWICE = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=PARIS)
NAN = float("nan")


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 2


class Point(NamedTuple):
    x: Any
    y: Any


@dataclass
class Box:
    content: Any
    label: str = field(init=False, default="box")


class Pet(BaseModel):
    name: str


class Dog(Pet):
    tricks: int


class Visit(BaseModel, strict=True):
    pet: Pet
    at: datetime
    fee: Decimal = Decimal(0)
    page: HttpUrl | None = None
    extra: Any = None


class Login(BaseModel):
    user: str
    password: SecretStr | None = None
    pin: int = Field(0, exclude=True)
    score: float = 0.0


class Card(BaseModel):
    number: str

    @field_serializer("number")
    def masked(self, number):
        return number[-4:]


class Named(TypedDict):
    name: str


def shape(value):
    """All that must survive, in a form that `==` compares exactly. A tuple may become a list."""
    if isinstance(value, BaseModel | Box):
        return type(value), shape(fields_of(value))
    if isinstance(value, dict):
        return type(value), [(shape(key), shape(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(shape(each)) for each in value)
    if isinstance(value, list | tuple | deque):
        return list if type(value) is tuple else type(value), [shape(each) for each in value]
    if isinstance(value, datetime | time):
        return value.isoformat(), value.tzinfo is PARIS
    return type(value), repr(value)


moments = st.datetimes(
    datetime.fromisoformat("1950-01-01"),
    datetime.fromisoformat("2100-01-01"),
    timezones=st.sampled_from([None, UTC, PARIS, timezone(timedelta(hours=5, minutes=30))]),
)
pets = st.builds(Pet, name=st.text()) | st.builds(Dog, name=st.text(), tricks=st.integers())
# Each draw is an annotation, with a strategy for values of that type.
hashable_types = st.sampled_from(
    [
        (int, st.integers()),
        (bool, st.booleans()),
        (str, st.text() | st.sampled_from(["$python", "$value", "7", "\ud800"])),
        (float, st.floats()),
        (bytes, st.binary()),
        (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
        (UUID, st.uuids()),
        (date, st.dates()),
        (time, st.times()),
        (timedelta, st.timedeltas()),
        (datetime, moments),
        (Colour, st.just(Colour.RED)),
        (Level, st.just(Level.HIGH)),
        (Path, st.just(Path("a/b"))),
    ]
)


def containers(types):
    def around(inner, key):
        (kind, item), (key_kind, keys) = inner, key
        items, mappings = st.lists(item, max_size=3), st.dictionaries(keys, item, max_size=3)
        return st.sampled_from(
            [
                (list[kind], items),
                (tuple[kind, ...], items.map(tuple)),
                (deque[kind], items.map(deque)),
                (kind | None, item | st.none()),
                (Any, item),
                (dict, mappings),
                (dict[key_kind, kind], mappings),
                (OrderedDict[key_kind, kind], mappings.map(OrderedDict)),
                (Counter[key_kind], st.lists(keys, max_size=3).map(Counter)),
                (frozenset[key_kind], st.frozensets(keys, max_size=3)),
                (set[tuple[key_kind, int]], st.sets(st.tuples(keys, st.integers()), max_size=3)),
                (Point, st.builds(Point, item, keys)),
                (Box, st.builds(Box, item)),
                (Pet, pets),
                (Visit, st.builds(Visit, pet=pets, at=moments, extra=item)),
            ]
        )

    return st.tuples(types, hashable_types).flatmap(lambda pair: around(*pair))


typed_values = st.recursive(hashable_types, containers, max_leaves=3).flatmap(
    lambda pair: st.tuples(st.just(pair[0]), pair[1])
)


def through_bind(annotation, value):
    received = []

    def receive(ctx, given):
        received.append(given)

    receive.__annotations__ = {"given": annotation}
    receiver = task(receive)
    trial = call_handler(receiver, receiver.bind(value).data)
    assert trial.outcome == "succeeded", trial.info
    return received[0]


def returning(annotation, value):
    def produce(*ctx):
        return value

    produce.__annotations__ = {"return": annotation}
    return produce


def succeeded(trial):
    if trial.outcome == "failed_permanently":
        raise InvalidArgumentError(json.loads(trial.info)["message"])
    assert trial.outcome == "succeeded", trial.info
    return trial


def through_result(annotation, value):
    return succeeded(call_handler(task(returning(annotation, value)))).result


def through_step(annotation, value, register=task):
    received = []

    def workflow(ctx):
        received.append(ctx.step("produce", returning(annotation, value)))
        ctx.wait("replay", 1)

    succeeded(call_handler(register(workflow)))
    assert shape(received[0]) == shape(received[-1])
    return received[-1]


def through_handlers_step(annotation, value):
    return through_step(annotation, value, Worker().handler)


WAYS = [through_bind, through_result, through_step, through_handlers_step]


@settings(
    max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(typed_values)
def test_every_value_comes_back_equal_or_is_refused_by_name(typed_value):
    annotation, value = typed_value
    for way in WAYS:
        try:
            arrived = way(annotation, value)
        except InvalidArgumentError as error:
            name, cause = str(error).split(": ", 2)[1:]
            assert name.partition(".")[0] == ("given" if way is through_bind else "result")
            # Only a run's data is kept from naming a class that its annotation does not.
            assert "which has no" in cause or (way is through_bind and "annotation" in cause), error
        else:
            assert shape(arrived) == shape(value)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Pet, Dog(name="Rex", tricks=3)),
        (list[Pet], [Pet(name="Tom"), Dog(name="Rex", tricks=3)]),
        (datetime, TWICE),
        (Visit, Visit(pet=Pet(name="Tom"), at=TWICE, page=HttpUrl("https://example.com/"))),
        (Any, Decimal("9.90")),
        (dict, {7: "a", "$python": {(1, 2): Decimal("1E+3")}}),
        (dict[str, Any], {"$value": UUID(int=7)}),
        (Decimal | str, "9.90"),
        (date | datetime, datetime(2030, 1, 2, tzinfo=UTC)),
        (bytes, b"\xff"),
        (Login, Login(user="ada")),
    ],
)
def test_zones_subclasses_digits_and_keys_survive(way, annotation, value):
    assert shape(way(annotation, value)) == shape(value)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (dict, {"rates": [1.0, NAN]}, r"\.rates\.1: .* no nan; use None"),
        (Login, Login(user="ada", score=NAN), r"\.score: .* no nan"),
        (Login, Login(user="ada", password=SecretStr("x")), r"\.password: .* masks secrets"),
        (list[Login], [Login(user="ada", pin=1234)], r"\.0\.pin: .*exclude=True"),
        (Card, Card(number="4111111111111111"), r"\.number: would arrive changed"),
        (Any, {"lock": threading.Lock()}, r"\.lock: .* no form for type lock"),
    ],
)
def test_what_would_not_survive_is_refused_by_name(way, annotation, value, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        way(annotation, value)


def test_a_value_is_not_changed_or_thinned_by_being_checked_twice():
    with pytest.raises(InvalidArgumentError, match="given: would arrive changed"):
        through_bind(Annotated[int, AfterValidator(lambda cents: cents * 100)], 5)
    with pytest.raises(InvalidArgumentError, match=r"given\.age: would be dropped"):
        through_bind(Named, {"name": "Tom", "age": 3})
    with pytest.raises(InvalidArgumentError, match="given: would lose digits as a float"):
        through_bind(float, Decimal("99999999999999.99"))
    assert through_bind(float, Decimal("9.90")) == 9.9
    assert through_step(Named, {"name": "Tom", "age": 3}) == {"name": "Tom", "age": 3}


def test_a_class_that_another_process_could_not_find_is_refused():
    @dataclass
    class Local:
        n: int

    assert through_step(Local, Local(1)) == Local(1)
    with pytest.raises(InvalidArgumentError, match="define it at the top level of a module"):
        through_step(Any, Local(1))


def test_the_sender_of_data_or_a_signal_cannot_choose_a_class():
    note = {"class": f"{__name__}:Box", "of": {}}
    echo = task(lambda ctx, value: repr(value), name="echo")
    trial = call_handler(echo, {"value": {"content": 1}, "$python": {"value": note}})
    assert trial.outcome == "failed"
    assert "has no class" in trial.info
    signal = {"$python": note, "content": 1}
    assert values.decode_signal(json.dumps(signal)) == signal


def test_other_readers_get_the_same_plain_json(live_server, client, start):
    @task
    def invoice(ctx, at):
        return {"total": Decimal("9.90"), "at": at}

    start(Worker(live_server.address, tasks=[invoice]))
    run = invoice.bind(TWICE)
    assert shape(client.enqueue(run).result(WAIT_S)) == shape(invoice(None, TWICE))
    by_name = client.enqueue("invoice", run.data)
    assert by_name.result(WAIT_S) == {"total": "9.90", "at": "2030-10-27T02:30:00+01:00"}
    assert json.loads(by_name.wait().run_info[-1].info)["total"] == "9.90"
    assert NewRun(invoice, run.data).data == run.data


def test_steps_stored_without_a_note_decode_as_they_always_did():
    text = '{"$python":"Decimal","$value":"9.90"}'
    assert values.decode_value("s", values.PLAIN_JSON, text) == json.loads(text)
    assert values.decode_value("s", values.PLAIN_JSON, '"9.90"') == "9.90"
    converter = values.converter_for("s", returning(Decimal, None))
    assert values.decode_value("s", converter, '"9.90"') == Decimal("9.90")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (Login(user="ada", password=SecretStr("x")), r"\.who\.password: .* masks secrets"),
        (Login(user="ada", pin=1), r"\.who\.pin: .*exclude=True"),
        (Login(user="ada", score=NAN), r"\.who\.score: .* no nan"),
        ({"rate": NAN}, r"\.who\.rate: .* no nan"),
        ([TWICE], r"\.who\.0: would lose its zone, Europe/Paris"),
        (Visit(pet=Dog(name="Rex", tricks=3), at=datetime.now(UTC)), r"\.who\.pet\.tricks: "),
    ],
)
def test_data_sent_by_name_is_refused_if_a_part_would_be_lost(client, value, cause):
    with pytest.raises(InvalidArgumentError, match=f"^data{cause}"):
        client.enqueue("visit", {"who": value})
    with pytest.raises(InvalidArgumentError, match=f"^params_json{cause}"):
        client.upsert_job(JobBuilder("visit", "visits").manual().params(who=value))
    assert not list(client.list_runs())


def digits(ctx, total: Decimal, visits: list[Visit] = (), count: int = 0, ratio: float = 0.0):
    return [str(total), *(str(each.fee) for each in visits), count, ratio]


@pytest.mark.parametrize("register", [task, lambda function: Worker().handler(function)])
def test_a_number_reaches_its_argument_with_every_digit(register):
    visit = '{"pet": {"name": "Tom"}, "at": "2030-01-02T12:00:00Z", "fee": 0.10}'
    data = f"""{{"total": 99999999999999.99, "visits": [{visit}],
                 "count": 9007199254740993.00, "ratio": 0.10}}"""
    expected = ["99999999999999.99", "0.10", 9007199254740993, 0.1]
    assert call_handler(register(digits), data).result == expected
    assert call_handler(register(digits), f'{{"total": {10**40 + 1}}}').result[0] == str(10**40 + 1)
    assert NewRun(task(digits), '{"total": 99999999999999.99}').data == {"total": expected[0]}


def test_a_jobs_params_keep_their_digits_and_zones(live_server, client, start):
    @task
    def bill(ctx, total: Decimal, at: datetime | None = None):
        return total, at

    start(Worker(live_server.address, tasks=[bill]))
    document = '{"job_name": "a", "script_name": "bill", "schedule_kind": "manual", "params_json":'
    client.upsert_job(Job.from_json(document + '{"total": 99999999999999.99}}'))
    client.upsert_job(bill.job("b").manual().params(total=Decimal("9.90"), at=TWICE))
    for name, sent in ("a", [Decimal("99999999999999.99"), None]), ("b", [Decimal("9.90"), TWICE]):
        info = client.wait_for_run(client.run_now(name).id, WAIT_S).run_info[-1].info
        assert shape(bill._load_result(info)) == shape(sent)


def test_a_handlers_annotations_are_honoured():
    @Worker().handler
    def triple(ctx, price: Decimal, count: int = 3, note: str = None):  # noqa: RUF013
        return price * count

    assert call_handler(triple, {"price": "9.90", "count": "3", "note": None}).result == "29.70"
    assert "price: Input should be a valid decimal" in call_handler(triple, {"price": "x"}).info


@dataclass
class Share:
    part: "Fraction"


@pytest.mark.parametrize("annotation", ["Fraction", "list[Fraction]", Share])
@pytest.mark.parametrize("as_task", [True, False])
def test_an_annotation_that_cannot_be_honoured_stops_the_worker(annotation, as_task):
    def split(ctx: "Fraction", share=None):
        pass

    split.__annotations__["share"] = annotation
    worker = Worker()
    worker.handler(task(split) if as_task else split)
    with pytest.raises(InvalidArgumentError, match=r"'share' .*'Fraction'.* TYPE_CHECKING"):
        worker.run()


def test_json_types_are_checked_without_pydantic(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)
    worker = Worker()

    @worker.handler
    def scale(ctx, sizes: dict[str, list[float]], unit: Literal["m", "cm"] | None = None):
        return sizes

    assert call_handler(scale, {"sizes": {"a": [1, 2.5]}, "unit": "m"}).outcome == "succeeded"
    assert (
        "sizes: must be dict[str, list[float]]" in call_handler(scale, {"sizes": {"a": "1"}}).info
    )
    worker.handler(digits)
    with pytest.raises(InvalidArgumentError, match=r"'total'.* install dueline-client\[pydantic\]"):
        worker.run()
