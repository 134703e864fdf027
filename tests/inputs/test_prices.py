import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ullage.api.refusal import Refusal
from ullage.inputs.prices import read_prices

PLAIN = "GPU,Price per hour\nL4,0.80\nH100,4\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("prices") / "list"

    def from_content(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prices(str(path), **options)

    return from_content


def pairs(price_list):
    return [(price.gpu, price.per_gpu) for price in price_list.prices]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        *(PLAIN.replace(",", delimiter) for delimiter in ";\t|"),
        *(PLAIN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n,\n", ",,\n")),
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le")),
        "sep=;\nGPU;Price\nL4;0,80\nH100;4,00\n",
        "GPU;Price\nL4;0,80 €\nH100;4 €\n".encode("cp1252"),
        f"GPU prices, May 2026\nSource: sales,\n\n{PLAIN}",
        f"{PLAIN}\nNote: without VAT, checked 2026-05-01\nAsk before you order\n",
        f"# made up\n{PLAIN}# A100,3\n",
        '"GPU","Price"\n"L4","$0.80"\n"H100"," $ 4.00/hr "\n',
        f"{PLAIN}Total,4.80\n",
        "GPU,On-demand\nL4,8.0E-01\nH100,\uff14\u200b\n",
        'GPU,Price\n="L4",="0.80"\n\'H100,4\n',
        "Cost , Card\n 0.80 , L4\n 4 , H100\n",
        ',GPU,Price,Notes\n,L4,.8,"two\nlines"\n,H100,4e0\n',
        'Notes,"Price\nper hour",GPU\n,0.80,L4\n,4,H100\n',
        "GPU;Price, net\nL4;0,80\nH100;4\n",
        "GPU,Price\nL4,0.80\nGPU,Price\nH100,4\n",
        "| GPU | Price |\n|---|---|\n| L4 | 0.80 |\n| H100 | 4 |\n",
        "- {gpu: L4, pricePerHour: 0.80}\n- {gpu: H100, pricePerHour: 4}\n",
        "currency: USD\nprices:\n- gpu: L4\n  price: $0.80\n- gpu: H100\n  price: '4'\n",
        "L4: 0.80\nH100: 4\n",
        "gpus: {L4: 0.80, H100: 4}",
        '{"Items": [{"gpu": "L4", "price": 0.8}, {"gpu": "H100", "price": 4}]}',
        "#,GPU,vCPU count,Per hour\n1,L4,8,0.80\n2,H100,16,4\n",
        "metadata: {name: prices-2026, tags: [a1]}\nprices:\n  L4: 0.80\n  H100: 4\n",
        "gpu: L4\nprice: 0.8\n---\ngpu: H100\nprice: 4\n",
        "- &a {gpu: L4, price: 0.8}\n- {<<: *a, gpu: H100, price: 4}\n",
        '[\n\t{"gpu": "L4", "price": 0.8},\n\t{"gpu": "H100", "price": 4}\n]',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(read, content):
    assert pairs(read(content)) == [("L4", 0.8), ("H100", 4)]


@pytest.mark.parametrize(
    ("heading", "currency", "period"),
    [
        ("Price", None, None),
        ("$/hr", "$", "hour"),
        ("USD per GPU-hour", "USD", "hour"),
        ("price_per_hour", None, "hour"),
        ("pricePerHourUSD", "USD", "hour"),
        ("Monthly", None, "month"),
        ("Cost (€/month)", "€", "month"),
        ("1 year reserved $/h", "$", "hour"),
    ],
)
def test_a_heading_gives_the_currency_and_the_period(read, heading, currency, period):
    price_list = read(f"GPU,{heading}\nL4,2\n")
    assert (price_list.currency, price_list.period) == (currency, period)


@pytest.mark.parametrize(
    ("written", "neighbour", "value"),
    [
        ("1,234.50", "5", 1234.5),
        ("1.234,50", "5", 1234.5),
        ("1\u202f234,50", "5", 1234.5),
        ("1'234.50", "5", 1234.5),
        ("1,23,456", "5", 123456),
        ("0,526", "5", 0.526),
        ("1,234", "580.00", 1234),
        ("1,234", "0,80", 1.234),
        ("1.234", "580,00", 1234),
    ],
)
def test_points_and_commas_are_read_as_the_list_uses_them(read, written, neighbour, value):
    assert pairs(read(f"GPU;Price\nH100;{written}\nL4;{neighbour}\n"))[0] == ("H100", value)


@pytest.mark.parametrize(
    ("content", "options", "per_gpu"),
    [
        ("GPU,Count,Price per GPU\nH100,8,4", {}, 4),
        ("GPU,# GPUs,Instance price\nH100,8,32", {}, 4),
        ("Instance type,GPU,GPUs,$/hr\nlarge,H100,8,32", {}, 4),
        ("GPU,GPU #,Instance price\nH100,8,32", {}, 4),
        ("GPU,No. of GPUs,Instance price\nH100,8,32", {}, 4),
        ("GPU;Count;Total price\nH100;8;1.600", {"decimal_mark": ","}, 200),
        ("GPU,GPUs / node,Node price\nH100,8,32", {}, 4),
        ("GPU,Total price\n8x H100,32", {}, 4),
        ("GPU,Count,Price\nH100,8,32", {"basis": "instance"}, 4),
        ("GPU,Count,Price\nH100,8,32", {"basis": "gpu"}, 32),
        ("GPU;Count;Preis\nH100;8;32", {"column": "Preis", "basis": "instance"}, 4),
        ("GPU,Count,On demand,Spot $/GPU\nH100,8,9,2", {"column": "spot"}, 2),
    ],
)
def test_an_instance_is_priced_by_the_gpu(read, content, options, per_gpu):
    [price] = read(content, **options).prices
    assert (price.gpu, price.instance_gpus, price.per_gpu) == ("H100", 8, per_gpu)


@pytest.mark.parametrize(
    "content",
    [
        "Provider,GPU,Price\nA,L4,1\nB,L4,2\n",
        "Name,GPU,Price\nA,L4,1\nB,L4,2\n",
        "- provider: A\n  prices: {L4: 1}\n- provider: B\n  prices: [{gpu: L4, price: 2}]\n",
    ],
)
def test_one_card_may_have_a_price_from_each_provider(read, content):
    found = [(price.provider, price.gpu, price.per_gpu) for price in read(content).prices]
    assert found == [("A", "L4", 1), ("B", "L4", 2)]


@pytest.mark.parametrize(
    "content",
    [
        "Instance,Price per hour\ng5.12xlarge,6",
        "Instance type,Price per GPU\ng5.12xlarge,1.5",
        "Instance,GPUs,Price\ng5.12xlarge,4,6",
        "Instance,GPU,Price\ng5.12xlarge,A10G,6",
        "GPU,Price\ng5.12xlarge,6",
        "- {instance: g5.12xlarge, price: 6}",
        "g5.12xlarge: 6",
    ],
)
def test_an_instance_type_brings_its_count_and_its_label(read, content):
    [price] = read(content).prices
    assert (price.provider, price.instance_gpus, price.per_gpu) == ("g5.12xlarge", 4, 1.5)


@pytest.mark.parametrize("heading", ["VRAM per GPU (GB)", "GPU Mem"])
def test_a_memory_column_is_known_by_its_usual_headings(read, heading):
    assert read(f"GPU,{heading},Price\nA100,80,2").prices[0].memory == "80"


def test_a_label_is_kept_as_it_was_typed(read):
    [price] = read("GPU,Provider,Price\nL4,Café № 5,1").prices
    assert price.provider == "Café № 5"


def test_rows_without_a_price_or_a_known_gpu_are_kept_to_be_reported(read):
    content = "GPU,Price\nL4,1\nH100,on request\nGaudi,2\n,3\n"
    assert pairs(read(content)) == [("L4", 1), ("H100", None), ("Gaudi", 2), ("", 3)]
    content = "updated: 2026-05-01\nL4: 1\nH100:\nGaudi: 2\n"
    assert pairs(read(content)) == [("L4", 1), ("H100", None), ("Gaudi", 2)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            'GPU,Monthly\nL4,500\nH100,"1,234"',
            ["line 3", "'1,234'", "1234 or 1.2340", "--decimal-mark"],
        ),
        ("GPU;Monthly\nH100;1.234", ["line 2", "'1.234'"]),
        ("GPU,Price\nL4,0,80", ["line 2", "'L4,0,80'", "quotes"]),
        ("GPU,Provider,Price\nL4,Acme, Inc,1", ["line 2", "more cells", "quotes"]),
        ("GPU,On-demand,Spot\nL4,1,no", ["line 2", "'no' under 'Spot'", "--price-column"]),
        ("GPU,Tokens/s,Charge\nL4,300,1", ["'Tokens/s' may not be a price", "--price-column"]),
        *(
            (f"GPU,{heading},Price\nH100,8,32", [f"'{heading}' may count", "--price-per gpu"])
            for heading in ("Total GPUs", "GPU Count (max)", "Number", "Units")
        ),
        ("GPU,Price,Currency code\nL4,1,USD\nH100,400,JPY", ["line 3", "one currency"]),
        ("GPU,Price,Billing cycle\nL4,1,hourly\nH100,900,monthly", ["line 3", "one period"]),
        ("GPU;Preis\nL4;0,80", ["holds no prices", "--price-column"]),
        ("A:\n  L4: 1\nB:\n  L4: 2\n", ["line 2", "grouped under 'A'", "`prices`", "provider"]),
        ("L4: {price: 1}\n", ["line 1", "grouped under 'L4'", "gpu: L4"]),
        ("prices: {L4: 1}\nothers: [{gpu: H100}]\n", ["line 2", "grouped under 'others'"]),
        ("GPU,Price,Spot price\nL4,2,1", ["line 2", "'Spot price'", "--price-column"]),
        ("GPU,Price\nL4,$1\nH100,€4", ["line 3", "'€4'", "line 2", "one currency"]),
        ("GPU,Price,Currency\nL4,$1,USD\nH100,$4,CAD", ["line 3", "CAD", "one currency"]),
        ("GPU,Price\nL4,1/hr\nH100,900/month", ["line 3", "one period"]),
        ("GPU,Count,Price\nH100,8,32", ["line 2", "'32'", "--price-per instance"]),
        ("GPU,Instance price\nH100,32", ["line 2", "'32'", "Count"]),
        ("GPU,Count,Price\nH100,2.5,32", ["line 2", "'2.5'", "count"]),
        ("Instance,Count,Price\ng5.xlarge,4,1", ["line 2", "has 1 GPU, not 4"]),
        ("GPU,Count,Price\n4x H100,8,32", ["line 2", "has 4 GPUs, not 8"]),
        *(
            (f"GPU;Price\nL4;{written}", ["line 2", f"'{written}'"])
            for written in (
                "-1",
                "-$1",
                "5%",
                "(1.00)",
                "0",
                "1-2",
                "2k",
                "1.2.3",
                "1,2,3.4.5",
                "1.2.3e5",
            )
        ),
        ('GPU,Price\n"L4,1\nH100,4\nH200,5', ["line 2", "quote"]),
        ("- gpu: L4\n price: 1\n", ["line 2", "YAML"]),
        ("- gpu: L4\n  price: 1\n  gpu: H100\n  price: 4\n", ["line 3", "repeats the key 'gpu'"]),
        ("prices: &a [*a]", ["nested"]),
        ("GPU,Hourly\nL4,1\nGPU,Monthly\nH100,900", ["line 3", "second header"]),
        ("L4,0.80\n", ["holds no prices", "header"]),
        ("", ["holds no prices"]),
        (b"PK\x03\x04\xff", ["workbook", "CSV"]),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_place_and_fix(read, content, words):
    with pytest.raises(Refusal) as refused:
        read(content)
    assert [word for word in words if word not in refused.value.message] == []


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    cents=st.lists(st.integers(1, 10**9), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    form=st.sampled_from(["{}", "${}", "{} €", "CHF {}/h"]),
)
def test_prices_come_back_from_any_locale(read, cents, delimiter, marks, form):
    text = io.StringIO()
    written = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    rows = [("GPU", "Price"), *(("L4", form.format(price)) for price in written)]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    assert pairs(read(text.getvalue())) == [("L4", amount / 100) for amount in cents]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    start=st.sampled_from(["GPU;Price\nL4;", "GPU,Count,Price\nL4,", "- gpu: L4\n  price: "]),
    rest=st.text("0123456789.,;e$x-:\"' \n&*[]<", max_size=12),
)
def test_any_text_gives_prices_above_zero_or_a_refusal(read, start, rest):
    try:
        prices = [price.per_gpu for price in read(start + rest).prices]
    except Refusal:
        return
    assert min(price for price in prices if price is not None) > 0
