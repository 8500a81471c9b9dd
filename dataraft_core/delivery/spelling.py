"""What the text of one cell means as a number, a date or a boolean. `text.py` reads whole columns faster."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any, Literal

import numpy as np
import pyarrow as pa


class ConversionError(ValueError):
    """The text is not exactly a value of the type. The message gives the reason, never the text."""


@dataclass(frozen=True)
class Notation:
    """How a column writes numbers and dates. What is not known is accepted only where it has one meaning."""

    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    commas_seen: bool = False
    """The file has decimal commas or semicolons, so a point may separate thousands."""
    currency: str | None = None
    """The one sign or code that may stand before or after a number."""
    mixed: bool = False
    """The column has a format's own numbers, spelled with a point, beside text that may be written otherwise."""


CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|INR|CNY|BRL|MXN|ZAR"
SPACES = " '\u2019\u00a0\u202f"
"""What may separate thousands, besides a point or a comma."""


def amount_pattern(number: str, currency: str | None) -> str:
    """Return a pattern for a number with its sign and currency, as in `-$5`, `$-5`, `5.00-` and `($5)`."""
    unit = f"(?:{currency})" if currency else ""
    before, after = (f"(?:{unit}[ \u00a0]?)", f"(?:[ \u00a0]?{unit})") if currency else ("", "")
    plain = f"(?:{before}{number}|{number}{after}|{number})"
    forms = [f"[-+\u2212]?{plain}", f"{plain}-", rf"\({plain}\)"]
    if currency:
        forms += [f"{before}[-+\u2212]{number}", f"{number}-{after}", rf"{before}\({number}\)"]
    return "|".join(forms)


_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_NULL_MARKERS = {"na", "n/a", "#n/a", "null", "none", "-", "\\n"}
_SPACES = f"[{SPACES}]"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{group}]|{_SPACES})\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d{{1,4}})?",
        re.ASCII,
    )
    for mark, group in ((".", ","), (",", "."))
}
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MOMENT = re.compile(
    r"(?P<day>.*?\d)(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" *(?P<half>[ap]m)? *(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)
_LONGEST = 200


def read_value(text: str, target: pa.DataType, notation: Notation) -> Any:
    """The value that `text` spells, or None for blank text. Raises `ConversionError` unless it is exact."""
    text = text.strip()
    if not text:
        return None
    if len(text) > _LONGEST:
        raise ConversionError(f"longer than {_LONGEST} characters")
    if text.lower() in _NULL_MARKERS:
        raise ConversionError("it looks like a marker of a missing value. Set null= on a file source")
    if pa.types.is_boolean(target):
        if text.lower() not in _BOOLEANS:
            raise ConversionError("not true or false, yes or no, 1 or 0")
        return _BOOLEANS[text.lower()]
    if pa.types.is_temporal(target):
        return _moment_as(_moment(text, notation.date_format), target)
    text = _without_decoration(text, notation.currency).lower().replace("\u2212", "-")
    if pa.types.is_floating(target) and text.lstrip("+-") in ("nan", "inf", "infinity") and text[1] not in "+-":
        return float(text)
    number = _number(text, notation, whole=pa.types.is_integer(target))
    if pa.types.is_floating(target):
        return _float(number, target, scientific="e" in text)
    if pa.types.is_decimal(target):
        return _decimal(number, target)
    if "e" in text:
        raise ConversionError("in scientific notation, which may have lost digits")
    return _integer(number, target)


def is_date_format(date_format: str) -> bool:
    """Whether a date survives the format. `strptime` would silently fill in a year, month or day that it lacks."""
    if "%Z" in date_format or not re.search("%[YyGcx]", date_format):
        return False
    sample = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        return datetime.strptime(sample.strftime(date_format), date_format).date() == sample.date()
    except (ValueError, re.error):
        return False


def _without_decoration(text: str, currency: str | None) -> str:
    """Return an amount as a bare number with its sign in front. Other text stays as it is."""
    number = rf"[\d.,](?:[\d.,{SPACES}]*[\d.,])?"
    if re.fullmatch(amount_pattern(number, currency and re.escape(currency)), text, re.ASCII):
        sign = "-" if re.search("[-(\u2212]", text) else ""
        return sign + re.findall(number, text, re.ASCII)[0]
    if re.fullmatch(amount_pattern(number, CURRENCY), text, re.ASCII):
        raise ConversionError("in another currency than the rest of the column")
    if re.fullmatch(rf"[-+]?{number} ?%", text):
        raise ConversionError("a percentage, which could mean so many or so many hundredths")
    return text


def _number(text: str, notation: Notation, whole: bool) -> Decimal:
    readings = {
        mark: Decimal(re.sub(rf"[^\d{mark}e+-]", "", text).replace(",", "."))
        for mark in notation.decimal or ".,"
        if _NUMBER[mark].fullmatch(text)
    }
    if not readings and any(form.fullmatch(text) for form in _NUMBER.values()):
        mark = "comma" if notation.decimal == "," else "point"
        raise ConversionError(f"not a number with a decimal {mark}, as the column's others are")
    if not readings:
        raise ConversionError("not a number")
    number, ambiguous = next(iter(readings.values())), len(set(readings.values())) > 1
    # A point is a decimal point unless something speaks against it: 4.500 is a price, but 1.000 items are not 1.
    if ambiguous and ("," in text or notation.commas_seen or (whole and number == int(number))):
        raise ConversionError(
            "ambiguous: the mark could separate decimals or thousands. Set decimal='.' or decimal=','"
        )
    return number


def _integer(number: Decimal, target: pa.DataType) -> int:
    if number != int(number):
        raise ConversionError("not a whole number")
    if not -(1 << target.bit_width - 1) <= number < 1 << target.bit_width - 1:
        raise ConversionError(f"outside the range of {target}")
    return int(number)


def _decimal(number: Decimal, target: pa.DataType) -> Decimal:
    exact = Context(prec=target.precision, traps=[Inexact, InvalidOperation])
    try:
        return number.quantize(Decimal(1).scaleb(-target.scale), context=exact)
    except ArithmeticError:
        raise ConversionError(f"more digits than decimal({target.precision},{target.scale}) holds") from None


def _float(number: Decimal, target: pa.DataType, scientific: bool) -> float:
    """The nearest double. Lost whole digits do not fit, nor does anything that float32 would print differently."""
    value = float(number)
    if math.isinf(value) or (value == 0) != (number == 0):
        raise ConversionError("outside the range of a float")
    if abs(value) >= 1 << 53 and not scientific and number not in (Decimal(value), Decimal(repr(value))):
        raise ConversionError("more digits than a float holds")
    if target == pa.float32():
        with np.errstate(over="ignore"):
            single = np.float32(value)
        if value not in (float(single), float(str(single))):
            raise ConversionError("more digits than float32 holds")
    return value


def _moment(text: str, date_format: str | None) -> datetime:
    if date_format and (declared := _strptime(text, date_format)):
        return declared
    if not (match := _MOMENT.fullmatch(text.lower())):
        raise ConversionError("not a date")
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    fraction = (match["fraction"] or "").rstrip("0")
    if len(fraction) > 6:
        raise ConversionError("finer than a microsecond. Round it in a transform, with CAST(... AS TIMESTAMP)")
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ConversionError("not a time of day")
        hour = hour % 12 + {"am": 0, "pm": 12}[match["half"]]
    try:
        zone = time.fromisoformat("00" + re.sub("z|utc|gmt", "Z", match["zone"] or "")).tzinfo
        clock = time(hour, minute, second, int(fraction.ljust(6, "0")), zone)
    except ValueError:
        raise ConversionError("not a time of day") from None
    return datetime.combine(_day(match["day"], date_format), clock)


def _day(text: str, date_format: str | None) -> date:
    if date_format and (declared := _strptime(text, date_format)):
        return declared.date()
    if date_format and not re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        raise ConversionError("not in the declared date_format")
    if re.fullmatch(r"\d{5}(\.\d+)?", text):
        raise ConversionError("a number, perhaps a spreadsheet's count of days. Save the column as dates")
    if re.fullmatch(r"\d{9,10}(\.\d+)?|\d{13}", text):
        raise ConversionError("a number, perhaps a time since 1970. Convert it in a transform, with to_timestamp")
    compact = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text, re.ASCII)
    words = compact.groups() if compact else re.split(r"[-/., ]+", text)
    if len(words) != 3:
        raise ConversionError("not a date")
    a, b, c = words
    if len(a) != 4 and len(c) != 4:
        raise ConversionError("not a date with a four-digit year. Set date_format, such as '%d/%m/%y'")
    orders = [(a, b, c)] if len(a) == 4 and a.isdigit() else [(c, b, a), (c, a, b)]
    days = {day for order in orders if (day := _calendar_day(*order))}
    if len(days) > 1:
        raise ConversionError("day and month are ambiguous. Set date_format, such as '%d/%m/%Y' or '%m/%d/%Y'")
    if not days:
        raise ConversionError("not a date")
    return days.pop()


def _calendar_day(year: str, month: str, day: str) -> date | None:
    for number, name in enumerate(_MONTHS, 1):
        if len(month) >= 3 and name.startswith(month):
            month = str(number)
    if not all(word.isascii() and word.isdigit() for word in (year, month, day)):
        return None
    try:
        return date(int(year), int(month), int(day))
    except (ValueError, OverflowError):
        return None


def _strptime(text: str, date_format: str) -> datetime | None:
    try:
        moment = datetime.strptime(text, date_format)
    except ValueError:
        return None
    # With nothing between two parts, `strptime` would read 202611 as 1 January.
    joined = re.findall(r"(?:%[YymdjHMS]){2,}", date_format)
    return moment if all(moment.strftime(parts) in text for parts in joined) else None


def _moment_as(moment: datetime, target: pa.DataType) -> date | datetime:
    zoned = pa.types.is_timestamp(target) and target.tz is not None
    if moment.tzinfo and not zoned:
        raise ConversionError("has a time zone, which only timestamptz can hold")
    if zoned and not moment.tzinfo:
        raise ConversionError("has no time zone, so the instant is unknown")
    if zoned and not datetime.min.replace(tzinfo=UTC) <= moment <= datetime.max.replace(tzinfo=UTC):
        raise ConversionError("outside the years 1 to 9999")
    if zoned:
        # Arrow drops an offset if PYARROW_IGNORE_TIMEZONE is set, which importing pandera can do.
        return moment.astimezone(UTC)
    if not pa.types.is_date(target):
        return moment
    if moment.time() != time():
        raise ConversionError("has a time of day, which a date cannot hold")
    return moment.date()
