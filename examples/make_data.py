"""Writes the made-up files that the manual's examples read, into the present folder."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

random = np.random.default_rng(0)


def houses(count: int) -> pl.DataFrame:
    """A price that follows area, age and town, with a spread that grows with it."""
    area, year = random.integers(35, 220, count), random.integers(1900, 2024, count)
    town = random.integers(4, size=count)
    typical = area * np.array([2100, 2600, 3400, 5200])[town] * (1 + ((year - 1965) / 110) ** 2)
    price = (typical * random.lognormal(0, 0.12, count)).round(-2)
    return pl.DataFrame(
        {"area": area, "year": year, "town": np.array(["Ash", "Elm", "Oak", "Yew"])[town], "price": price}
    )


def load(days: int) -> pl.DataFrame:
    """Three meters by the hour, with a daily cycle, quiet weekends, and heating on cold days."""
    hours = np.arange(24 * days)
    stamps = [datetime(2024, 1, 1) + timedelta(hours=int(hour)) for hour in hours]
    temperature = np.repeat(random.normal(6, 4, days), 24) - 3 * np.cos(2 * np.pi * (hours - 3) / 24)
    shape = (2 - np.cos(2 * np.pi * hours / 24)) * np.where(hours // 24 % 7 < 5, 1, 0.6) + (15 - temperature) / 10
    parts = []
    for meter, size in {"north": 10, "south": 4, "west": 25}.items():
        kwh = (size * shape * random.lognormal(0, 0.06, len(hours))).round(2)
        parts.append(pl.DataFrame({"meter": meter, "stamp": stamps, "temperature": temperature.round(1), "kwh": kwh}))
    return pl.concat(parts)


houses(2000).write_csv("houses.csv")
houses(200).write_csv("new_houses.csv")
readings, is_known = load(71), pl.col("stamp") < datetime(2024, 3, 11)
readings.filter(is_known).write_csv("load.csv", datetime_format="%Y-%m-%d %H:%M")
readings.with_columns(pl.when(is_known).then("kwh")).write_csv("load_tomorrow.csv", datetime_format="%Y-%m-%d %H:%M")
readings.with_columns(plan=pl.col("kwh").shift(24 * 7).over("meter")).write_csv(
    "load_and_plan.csv", datetime_format="%Y-%m-%d %H:%M"
)


def outcomes(count: int) -> dict[str, pl.DataFrame]:
    """Counts, yes or no, amounts with many zeros, and durations that are cut off."""
    age, years = random.integers(18, 80, count), random.uniform(0.1, 1, count).round(2)
    claims = random.poisson(years * (0.15 + 4 / (age - 8)))
    region, cost = random.choice(["north", "south", "west"], count), random.gamma(1.5 * claims, 900).round(2)
    months, calls = random.integers(1, 60, count), random.poisson(1.5, count)
    left = np.where(random.logistic(size=count) < 0.6 * calls - months / 20 - 1, "yes", "no")
    humidity = random.uniform(30, 100, count).round()
    rain = ((random.logistic(size=count) < (humidity - 75) / 8) * random.gamma(0.8, humidity / 12)).round(1)
    heat = random.normal(60, 10, count).round(1)
    life, watched = 900 * np.exp((60 - heat) / 25) * random.weibull(2, count), random.uniform(200, 3000, count)
    pumps = {"site": random.integers(150, size=count), "heat": heat, "days": np.minimum(life, watched).round(1)}
    return {
        "policies": pl.DataFrame({"age": age, "region": region, "years": years, "claims": claims, "cost": cost}),
        "customers": pl.DataFrame({"months": months, "calls": calls, "left": left}),
        "weather": pl.DataFrame({"humidity": humidity, "rain": rain}),
        "pumps": pl.DataFrame(pumps | {"running": life > watched}),
    }


for name, frame in outcomes(4000).items():
    frame.write_csv(f"{name}.csv")


def sales(days: int) -> pl.DataFrame:
    """Eight shops' counts, with busy Saturdays. The shops of a depot share good and bad spells."""
    dates = pl.date_range(datetime(2024, 1, 1), datetime(2024, 1, 1) + timedelta(days - 1), eager=True)
    spells = [np.convolve(random.normal(0, 0.1, days), 0.9 ** np.arange(40))[:days] for _ in range(2)]
    week = np.array([0.8, 0.8, 0.9, 1, 1.2, 1.7, 0.6])[np.arange(days) % 7]
    parts = []
    for shop in range(8):
        sold = random.poisson((2 + shop) * week * np.exp(spells[shop % 2]))
        parts.append(
            pl.DataFrame({"shop": f"shop {shop + 1}", "depot": ("east", "west")[shop % 2], "day": dates, "sold": sold})
        )
    return pl.concat(parts)


sales(366).write_csv("sales.csv")


def motor(count: int) -> pl.DataFrame:
    """Motor policies. Claims rise with the bonus-malus level and the power, and are commonest among the young."""
    age, level = random.integers(18, 85, count), (50 + random.gamma(1, 18, count)).round().clip(50, 200)
    power, area = random.integers(4, 16, count), random.choice(["city", "town", "country"], count)
    years = random.uniform(0.1, 1, count).round(2)
    rate = 0.07 * (level / 50) ** 1.6 * (power / 6) ** 0.3 * (1 + 8 / (age - 12)) * np.where(area == "city", 1.4, 1)
    columns = {"age": age, "bonus_malus": level, "power": power, "area": area, "years": years}
    return pl.DataFrame(columns | {"claims": random.poisson(rate * years)})


motor(20_000).write_csv("motor.csv")
motor(20_000).write_csv("motor_next_year.csv")


def ensemble(days: int) -> pl.DataFrame:
    """Twenty forecasts of the temperature, for each station, day and lead time. They are biased and too alike."""
    day, station, lead = (axis.ravel() for axis in np.mgrid[:days, :4, 1:4])
    expected = 9 - 8 * np.cos(2 * np.pi * day / 365) + random.normal(0, 3, len(day))
    doubt = (0.5 + 0.4 * lead) * random.lognormal(0, 0.35, len(day))
    bias = np.array([0.2, -1.5, 2.2, 0.8])[station]
    members = (expected + bias)[:, None] + 0.5 * doubt[:, None] * random.normal(size=(len(day), 20))
    keys = {
        "day": np.datetime64("2022-01-01") + day,
        "station": np.array(["airport", "harbour", "summit", "valley"])[station],
        "lead": 24 * lead,
        "observed": random.normal(expected, doubt).round(1),
    }
    return pl.DataFrame(keys | {f"m{number}": values.round(1) for number, values in enumerate(members.T, 1)})


ensemble(730).write_csv("ensemble.csv")


def tickets(count: int) -> pl.DataFrame:
    """Messages to a help desk, and the team that dealt with each."""
    phrases = {
        "billing": ["charged twice", "wrong invoice", "refund missing", "card declined"],
        "delivery": ["parcel late", "wrong address", "box damaged", "tracking missing"],
        "repairs": ["screen broken", "will not start", "battery damaged", "strange noise"],
    }
    meant = random.choice(list(phrases), count, p=[0.5, 0.35, 0.15])
    openings, endings = ["Hello,", "Urgent:", "Again:", "Help,", ""], ["since Monday", "please call", "thanks", "today"]
    subjects = [f"{random.choice(openings)} {random.choice(phrases[x])} {random.choice(endings)}" for x in meant]
    team = np.where(random.random(count) < 0.1, random.choice(list(phrases), count), meant)
    return pl.DataFrame({"subject": subjects, "days_since_order": random.integers(60, size=count), "team": team})


tickets(1000).write_csv("tickets.csv")


def ice_cream(days: int) -> pl.DataFrame:
    """Four shops' daily sales up to 30 June 2024. An offer runs from a Thursday to the Sunday, and adds half."""
    day = np.datetime64("2024-07-01") + np.arange(-days, 0)
    weekday, parts = np.arange(days) % 7, []
    for shop, size in {"beach": 120, "harbour": 80, "park": 45, "station": 25}.items():
        promotion = (random.random(days // 7) < 0.25).repeat(7) & (weekday >= 3)
        spell = np.convolve(random.normal(0, 0.02, days), 0.95 ** np.arange(60))[:days]
        mean = size * np.array([0.7, 0.7, 0.8, 0.9, 1.1, 1.5, 1.3])[weekday] * np.exp(spell) * (1 + promotion / 2)
        parts.append(pl.DataFrame({"shop": shop, "day": day, "promotion": 1 * promotion, "sold": random.poisson(mean)}))
    return pl.concat(parts)


ice_cream(364).write_csv("ice_cream.csv")
EASTERS = np.array(["2021-04-04", "2022-04-17", "2023-04-09", "2024-03-31"], "datetime64[D]")
FESTIVALS = np.array(["2021-08-07", "2022-07-23", "2023-08-12", "2024-08-17"], "datetime64[D]")


def groceries(weeks: int) -> pl.DataFrame:
    """Six items' daily sales, with an elasticity of -2. They rise before Easter, and on the coast at a festival."""
    day, parts = np.datetime64("2021-01-04") + np.arange(7 * weeks), []

    def run_up(peaks: np.ndarray, length: int) -> np.ndarray:
        ahead = (peaks[:, None] - day).astype(int)
        return ((1 - ahead / length).clip(0) * (ahead >= 0)).sum(0)

    items = {"butter": 2.4, "coffee": 7.5, "eggs": 3.1, "flour": 0.9, "lemons": 0.5, "salmon": 12.0}
    for number, (item, list_price) in enumerate(items.items()):
        region, share = ("inland", "coast")[number % 2], random.choice([1, 1, 1, 0.9, 0.8, 1.1], weeks).repeat(7)
        mean = random.uniform(30, 90) * np.tile([0.8, 0.8, 0.9, 1, 1.2, 1.5, 0.8], weeks) / share**2
        mean *= 1 + 1.5 * run_up(EASTERS - 1, 10) + (region == "coast") * run_up(FESTIVALS, 3)
        mean *= np.where((item == "lemons") & (day >= np.datetime64("2024-05-13")), 3, 1)  # a rival has closed
        columns = {"day": day, "price": (list_price * share).round(2), "sold": random.poisson(mean)}
        parts.append(pl.DataFrame({"item": item, "region": region} | columns))
    return pl.concat(parts)


groceries(180).write_csv("groceries.csv")
pl.DataFrame({"event": "harbour festival", "date": FESTIVALS, "region": "coast"}).write_csv("events.csv")
